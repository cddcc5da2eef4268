// Works through many files at once, with a progress bar on a terminal.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>

namespace ringside::cli {

class Progress {
 public:
  Progress(std::string_view verb, std::uint64_t total_bytes) : verb_(verb), total_(total_bytes) {}

  void add(std::uint64_t bytes) { done_ += bytes; }
  // Calls work(0) to work(count - 1) on several threads. Rethrows what one of them throws.
  void run_in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

 private:
  void draw() const;

  std::string_view verb_;
  std::uint64_t total_;
  std::atomic<std::uint64_t> done_ = 0;
};

}  // namespace ringside::cli
