// Drives any profiler plugin that exports ABI v5, and prints the cost as JSON.
#include <dlfcn.h>
#include <ringside/ringside.h>
#include <semaphore.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <deque>
#include <fstream>
#include <thread>
#include <vector>

#include "latency.h"
#include "options.h"
#include "player.h"

namespace {

constexpr int kRanks = 2;
constexpr long kBurst = 16;
int mask;  // NCCL keeps one for the whole process.

double cpu_ns(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

// getrusage would include the parent's memory from before exec.
double peak_rss_mib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

void log_warnings(int level, unsigned long, const char*, int, const char* format, ...) {
  if (level > 2) return;
  va_list args;
  va_start(args, format);
  std::vfprintf(stderr, format, args);
  std::fputc('\n', stderr);
  va_end(args);
}

template <typename Work>
double thread_cpu_ns(Work work) {
  const double before = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
  work();
  return cpu_ns(CLOCK_THREAD_CPUTIME_ID) - before;
}

// One communicator. With a gap its threads sleep between bursts, and only the bursts are timed.
class Rank {
 public:
  Rank(const Plugin& plugin, const Options& options, void* context)
      : application(plugin, context, mask, options.channels, options.steps, options.shapes),
        proxy(application),
        context(context),
        options_(options) {
    if (!options.pxn) return;
    application.send_for_sibling();
    proxy.send_for_sibling();
  }

  void run_on_one_thread() {
    in_bursts([&](long seq, long end) {
      application_ns += thread_cpu_ns([&] {
        for (; seq < end; ++seq) play(seq);
      });
    });
    application_ns += thread_cpu_ns([&] { application.progress_behind(nullptr, 0); });
  }

  void run_on_two_threads() {
    sem_t posted, taken;
    sem_init(&posted, 0, 0);
    sem_init(&taken, 0, 1);
    std::vector<void*> queue;
    std::thread proxy_thread([&] {
      for (long done = 0; done < options_.collectives;) {
        sem_wait(&posted);
        const std::vector<void*> burst = queue;
        sem_post(&taken);
        proxy_ns += thread_cpu_ns([&] {
          for (void* coll : burst) proxy.progress(coll);
        });
        done += std::ssize(burst);
      }
    });
    in_bursts([&](long seq, long end) {
      sem_wait(&taken);
      queue.clear();
      application_ns += thread_cpu_ns([&] {
        for (; seq < end; ++seq) queue.push_back(application.enqueue(seq));
      });
      sem_post(&posted);
    });
    proxy_thread.join();
  }

  Player application, proxy;
  double application_ns = 0, proxy_ns = 0;
  void* context;

 private:
  void play(long seq) {
    if (options_.peers > 0) {
      application.exchange_with_all(options_.peers);
    } else if (options_.ahead > 0) {
      application.progress_behind(application.enqueue(seq), options_.ahead);
    } else {
      application.progress(application.enqueue(seq));
    }
  }

  template <typename Burst>
  void in_bursts(Burst burst) const {
    const long paced = options_.peers > 0 ? 1 : kBurst;
    const long length = options_.gap_us || options_.split ? paced : options_.collectives;
    for (long seq = 0; seq < options_.collectives; seq += length) {
      burst(seq, std::min(seq + length, options_.collectives));
      std::this_thread::sleep_for(std::chrono::microseconds(options_.gap_us * length));
    }
  }

  const Options& options_;
};

void* symbol(void* library, const char* name) {
  if (void* address = library ? dlsym(library, name) : nullptr) return address;
  std::fprintf(stderr, "%s\n", dlerror());
  std::exit(1);
}

void call_api(void* library, const char* entry_point) {
  const int status = reinterpret_cast<int (*)(const void*)>(symbol(library, entry_point))(nullptr);
  if (status == 0) return;
  std::fprintf(stderr, "%s returned %d\n", entry_point, status);
  std::exit(1);
}

// -1 for a plugin that cannot say.
long dropped_events(void* library) {
  const auto read =
      reinterpret_cast<decltype(&ringside_counters_read)>(dlsym(library, "ringside_counters_read"));
  ringside_counters counters{.size = sizeof counters};
  return read && read(&counters) == 0
             ? static_cast<long>(counters.dropped_events + counters.trace_dropped_events)
             : -1;
}

double idle_share_of_a_core(double seconds) {
  if (seconds == 0) return 0;
  std::this_thread::sleep_for(std::chrono::seconds(1));  // lets the last collectives settle
  const double before = cpu_ns(CLOCK_PROCESS_CPUTIME_ID);
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return (cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - before) / (seconds * 1e9);
}

}  // namespace

int main(int argc, char** argv) {
  const Options options = parse_options(argc, argv);
  void* library = dlopen(options.plugin.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto& loaded = *static_cast<Plugin*>(symbol(library, "ncclProfiler_v5"));
  const Plugin plugin = options.latency ? latency::timed(loaded) : loaded;

  std::deque<Rank> ranks;
  const int size = std::max(kRanks, options.peers + 1);
  for (int i = 0; i < options.threads; ++i) {
    void* context = nullptr;
    if (plugin.init(&context, 0xbe9c0000 + i, &mask, "bench", size, size, 0, log_warnings) != 0) {
      std::fprintf(stderr, "the plugin's init failed\n");
      return 1;
    }
    ranks.emplace_back(plugin, options, context);
  }

  const double before = cpu_ns(CLOCK_PROCESS_CPUTIME_ID);
  if (options.trace) call_api(library, "ringside_trace_start");
  const int mask_in_run = __atomic_load_n(&mask, __ATOMIC_RELAXED);
  const double began = cpu_ns(CLOCK_MONOTONIC);
  std::vector<std::thread> threads;
  threads.reserve(ranks.size());
  for (Rank& rank : ranks)
    threads.emplace_back(options.split ? &Rank::run_on_two_threads : &Rank::run_on_one_thread, &rank);
  for (std::thread& thread : threads) thread.join();
  const double wall_ns = cpu_ns(CLOCK_MONOTONIC) - began;
  const double idle = idle_share_of_a_core(options.idle_seconds);
  const double running_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - before;
  if (options.trace) call_api(library, "ringside_trace_stop");
  if (options.dump) call_api(library, "ringside_dump");
  for (Rank& rank : ranks) plugin.finalize(rank.context);
  const double process_ns = cpu_ns(CLOCK_PROCESS_CPUTIME_ID) - before;

  double busy_ns = 0, calls = 0;
  long refused = 0;
  for (const Rank& rank : ranks) {
    busy_ns += rank.application_ns + rank.proxy_ns;
    calls += static_cast<double>(rank.application.calls + rank.proxy.calls);
    refused += rank.application.refused + rank.proxy.refused;
  }
  const double total = static_cast<double>(options.collectives) * options.threads;
  std::printf(
      "{\"mask\": %d, \"calls\": %.0f, \"null_handles\": %ld, \"dropped\": %ld, \"ns_per_call\": %.2f, "
      "\"ns_per_collective\": %.0f, \"process_ns_per_collective\": %.0f, \"running_ns_per_collective\": "
      "%.0f, "
      "\"calls_per_second\": %.0f, "
      "\"p999_ns\": %.0f, \"idle_core_percent\": %.3f, \"peak_rss_mib\": %.1f}\n",
      mask_in_run, calls, refused, dropped_events(library), calls > 0 ? busy_ns / calls : 0.0,
      busy_ns / total, process_ns / total, running_ns / total, calls / wall_ns * 1e9,
      latency::percentile_ns(0.999), idle * 100, peak_rss_mib());
}
