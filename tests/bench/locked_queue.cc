// The floor, but with one queue for all threads behind a mutex. Nothing reads it, which flatters it.
#include <mutex>

#include "baseline.h"

namespace {

constexpr unsigned kRecords = 1024;
std::mutex mutex;
Record records[kRecords];
unsigned head;

void* record(std::uint64_t what) {
  const Record made{ticks(), what};
  const std::lock_guard lock(mutex);
  return &(records[head++ % kRecords] = made);
}

}  // namespace

extern "C" {
[[gnu::visibility("default")]] constinit Plugin ncclProfiler_v5 = baseline<record>("locked queue");
}
