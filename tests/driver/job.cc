// A pretend job, for tests that need a process of their own:   job PLUGIN ACTION...
// It does the actions in order, printing a line for each, and exits with 7 if nothing has stopped it.
#include <fcntl.h>
#include <pthread.h>
#include <ringside/ringside.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cstdio>
#include <functional>
#include <thread>

#include "config.h"
#include "every_event.h"

namespace {

using namespace driver;
using namespace std::chrono_literals;

constexpr int kExitCode = 7;
std::atomic<long> wall_clock_step_seconds;

// None of these is destroyed: a job need not finalize, and its threads may outlive main.
LoadedPlugin* plugin;
Comm* comm;
void* open_group;
Transfer* awaited;

int work(int collectives) {
  for (int i = 0; i < collectives; ++i) {
    if (plugin->mask != 0) comm->all_reduce(2, 4);
    std::this_thread::sleep_for(200us);
  }
  return 0;
}

int work_forever() {
  for (int i = 0; i < 2; ++i)
    std::thread([own = new Comm(*plugin, {.hash = 0xb0UL + i})] {
      for (;; std::this_thread::sleep_for(500us)) own->all_reduce();
    }).detach();
  std::this_thread::sleep_for(100ms);
  return 0;
}

int hang() {
  void* task = comm->enqueue();
  comm->transfer(task, {.sends = false, .steps = 4, .channel = 3}).post(0);
  comm->enqueue();
  return 0;
}

// Fills the history that a dump reads.
int work_hard() {
  ringside_counters counters{.size = sizeof counters};
  for (int i = 1; i <= 4000; ++i) {
    comm->all_reduce(2, 4);
    if (i % 500 == 0) RINGSIDE(*plugin, counters_read)(&counters);  // lets the collector catch up
  }
  return 0;
}

int await_peer() {
  awaited = new Transfer(comm->transfer(comm->enqueue(), {.sends = false, .steps = 1}));
  awaited->post(0);
  return 0;
}

int hear_from_peer() {
  awaited->ready(0);
  awaited->pass_on(0);
  awaited->done(0);
  awaited->stop();
  delete awaited;
  return 0;
}

// Its data is on the wire, which shows that its GPU has begun.
int hang_sending() {
  Transfer send = comm->transfer(comm->enqueue(), {.steps = 2});
  for (const int step : {0, 1}) {
    send.post(step);
    send.ready(step);
    send.pass_on(step);
  }
  send.done(0);
  return 0;
}

// As a first send does while it connects.
int enter_call() {
  open_group = comm->start(comm->describe(kGroupApi).at(24, false).at(28, 1));
  plugin->stop(comm->start(call_descriptor(plugin->version, {.function = "Send", .peer = 1}, open_group)));
  return 0;
}

// As under PXN, for rank 1. The second send never ends.
int send_for_sibling() {
  const Transfer::Spec for_rank_1{.peer = 2, .rank = 1, .pid = 1};
  void* task = comm->enqueue();
  Transfer(*plugin, comm->context, task, for_rank_1).run();
  Transfer stuck(*plugin, comm->context, task, for_rank_1);
  stuck.post(0);
  stuck.ready(0);
  stuck.pass_on(0);
  return 0;
}

int in_child(const std::function<void()>& body) {
#ifdef SANITIZED
  // Sanitizers do not lock their allocator for a fork, so about one such child in 500 would hang.
  throw std::logic_error("a test whose child allocates must be marked unsanitized");
#endif
  const pid_t child = fork();
  if (child == 0) {
    body();
    std::exit(kExitCode);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

int use_up_descriptors() {
  const rlimit few{64, 64};
  setrlimit(RLIMIT_NOFILE, &few);
  while (open("/dev/null", O_RDONLY) >= 0) continue;
  return 0;
}

int refuse_threads() {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, std::size_t{1} << 50);
  return pthread_setattr_default_np(&attributes);
}

int annotate() {
  RINGSIDE(*plugin, step)();
  RINGSIDE(*plugin, range_push)("outer \"range\"\n");
  RINGSIDE(*plugin, range_push)("inner");
  RINGSIDE(*plugin, mark)("</script> \xff");
  work(1);
  RINGSIDE(*plugin, range_pop)();
  RINGSIDE(*plugin, step)();
  return RINGSIDE(*plugin, range_push)("left open");
}

// More overlapping slices than a track has lanes.
int crowd() {
  const std::vector<void*> sends =
      comm->enqueue_group(std::vector<Task>(1100, {.function = "Send", .peer = 1}));
  std::vector<Transfer> transfers;
  transfers.reserve(sends.size());
  for (void* send : sends) transfers.push_back(comm->transfer(send));
  for (Transfer& transfer : transfers) transfer.run();
  return 0;
}

// A host that runs far ahead of its GPU. Returns the process's peak memory in KiB.
int queue_up() {
  constexpr int kChannels = 32;
  ringside_counters counters{.size = sizeof counters};
  for (int i = 1; i <= 5000; ++i) {
    void* task = comm->enqueue({.channels = kChannels});
    for (int op = 0; op < 2 * kChannels; ++op)
      comm->transfer(task, {.sends = op % 2 == 0, .channel = op / 2, .queued = true});
    if (i % 200 == 0) RINGSIDE(*plugin, counters_read)(&counters);  // lets the collector catch up
  }
  if (counters.dropped_events > 0) throw std::runtime_error("events were dropped");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<int>(usage.ru_maxrss);
}

int open_comm() {
  comm = new Comm(*plugin, {.name = std::getenv("JOB_COMM_NAME")});
  return comm->context == nullptr;
}

int open_many_comms() {
  for (std::uint64_t hash = 1; hash <= 300; ++hash) {
    comm = new Comm(*plugin, {.hash = hash});
    comm->all_reduce();
  }
  return 0;
}

const std::map<std::string, std::function<int()>>& actions() {
  static const ringside_trace_options everything{.size = sizeof everything, .events = "all"};
  static const ringside_stop_options briefly{.size = sizeof briefly, .timeout_ms = 100};
  static const std::map<std::string, std::function<int()>> table{
      {"init", open_comm},
      {"init-other", [] { return comm = new Comm(*plugin, {.hash = 2}), 0; }},
      {"init-rank-1", [] { return comm = new Comm(*plugin, {.rank = 1}), 0; }},
      {"init-many", open_many_comms},
      {"finalize", [] { return comm->finalize(), 0; }},
      {"start", [] { return RINGSIDE(*plugin, trace_start)(nullptr); }},
      {"start-all", [] { return RINGSIDE(*plugin, trace_start)(&everything); }},
      {"stop", [] { return RINGSIDE(*plugin, trace_stop)(nullptr); }},
      {"stop-soon", [] { return RINGSIDE(*plugin, trace_stop)(&briefly); }},
      {"dump", [] { return RINGSIDE(*plugin, dump)(nullptr); }},
      {"work", [] { return work(100); }},
      {"work-long", [] { return work(7000); }},
      {"work-hard", work_hard},
      {"work-forever", work_forever},
      {"every-event", [] { return play_every_event(*comm), 0; }},
      {"annotate", annotate},
      {"crowd", crowd},
      {"queue-up", queue_up},
      {"hang", hang},
      {"hang-sending", hang_sending},
      {"await-peer", await_peer},
      {"hear-from-peer", hear_from_peer},
      {"enter-call", enter_call},
      {"leave-call", [] { return plugin->stop(open_group), 0; }},
      {"send-for-sibling", send_for_sibling},
      {"wait", [] { return std::getchar(), 0; }},
      {"fork", [] { return in_child([] { work(1); }); }},
      {"fork-and-linger", [] { return fork() == 0 ? (std::getchar(), _exit(0), 0) : 0; }},
      {"mask", [] { return plugin->mask.load(); }},
      {"fork-own-job", [] { return in_child([] { open_comm(), work(3); }); }},
      {"exec", [] { return execl("/bin/sh", "sh", "-c", "ls -l /proc/$$/fd; exit 7", nullptr); }},
      {"no-descriptors", use_up_descriptors},
      {"no-threads", refuse_threads},
      {"clock-back", [] { return wall_clock_step_seconds -= 3600, 0; }},
  };
  return table;
}

}  // namespace

// Stands in for a step of the wall clock, which a test must not do to its machine.
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const auto result = static_cast<int>(syscall(SYS_clock_gettime, clock, time));
  if (clock == CLOCK_REALTIME) time->tv_sec += wall_clock_step_seconds;
  return result;
}

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  plugin = new LoadedPlugin(words.at(0), 7);
  for (auto word = words.begin() + 1; word != words.end(); ++word) {
    std::printf("%s %d\n", word->c_str(), actions().at(*word)());
    std::fflush(stdout);
  }
  return kExitCode;
} catch (const std::exception& error) {
  std::fprintf(stderr, "job: %s\n", error.what());
  return 1;
}
