// With the host ahead of the GPU, NCCL's proxy thread polls for most of a step. On a real host it has a core
// for that. Here it would take Python's, so it naps in place of yielding, unless RIG_PROXY_SPINS is set.
#include <sched.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "../../link/threads.h"

extern "C" int sched_yield() noexcept {
  static const bool spins = std::getenv("RIG_PROXY_SPINS");
  return spins || !isProxyThread() ? syscall(SYS_sched_yield) : usleep(50);
}
