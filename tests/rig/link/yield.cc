// NCCL's proxy thread polls, and on a real host has a core for that. Here a yield would give the core away
// for a whole time slice, even to a process of idle priority, and make its rank late. So it naps in place of
// yielding, unless RIG_PROXY_SPINS is set.
#include <sched.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "threads.h"

extern "C" int sched_yield() noexcept {
  static const bool spins = std::getenv("RIG_PROXY_SPINS");
  return spins || !isProxyThread() ? syscall(SYS_sched_yield) : usleep(50);
}
