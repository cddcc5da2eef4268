#include "cli/read/parallel.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <future>
#include <vector>

#include "cli/output.h"

namespace ringside::cli {
namespace {

// Each thread holds one file's events before they are boiled down, so more would cost memory.
constexpr int kMaxThreads = 16;
constexpr std::size_t kBarWidth = 30;
constexpr auto kRedrawEvery = std::chrono::milliseconds(100);

int usable_cores() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : kMaxThreads;
}

}  // namespace

void Progress::draw() const {
  const std::uint64_t done = std::min(done_.load(), total_);
  std::string bar(total_ ? done * kBarWidth / total_ : 0, '#');
  bar.resize(kBarWidth, '.');
  std::fprintf(stderr, "\r%s [%s] %s of %s\x1b[K", std::string(verb_).c_str(), bar.c_str(),
               bytes_text(done).c_str(), bytes_text(total_).c_str());
}

void Progress::run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::min<std::size_t>(std::min(usable_cores(), kMaxThreads), count));
  for (std::future<void>& worker : workers)
    worker = std::async(std::launch::async, [&] {
      for (std::size_t index = next++; index < count; index = next++) work(index);
    });
  const bool on_terminal = isatty(STDERR_FILENO);
  for (const std::future<void>& worker : workers) {
    do {
      if (on_terminal) draw();
    } while (worker.wait_for(kRedrawEvery) != std::future_status::ready);
  }
  if (on_terminal) std::fputs("\r\x1b[K", stderr);
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace ringside::cli
