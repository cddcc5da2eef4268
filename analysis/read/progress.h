// Works through many files at once, and says how far it has got.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace ringside::analysis {

class Progress {
 public:
  // Called now and then on the thread that waits for the work. It may be empty.
  using Show = std::function<void(std::uint64_t done_bytes, std::uint64_t total_bytes)>;

  Progress(std::uint64_t total_bytes, Show show) : show_(std::move(show)), total_(total_bytes) {}

  void add(std::uint64_t bytes) { done_ += bytes; }
  // Calls work(0) to work(count - 1) on several threads. Rethrows what one of them throws.
  void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

 private:
  Show show_;
  std::uint64_t total_;
  std::atomic<std::uint64_t> done_ = 0;
};

}  // namespace ringside::analysis
