// Does nothing, and so shows what the benchmark itself takes of each callback.
#include "baseline.h"

namespace {

void* ignore(std::uint64_t /*what*/) {
  static int handle;
  return &handle;
}

}  // namespace

extern "C" {
[[gnu::visibility("default")]] constinit Plugin ncclProfiler_v5 = baseline<ignore>("empty");
}
