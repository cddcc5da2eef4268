#pragma once

#include <functional>

#include "common/base/clock.h"

namespace ringside {

// Runs `body`, which must not throw, on a detached thread that keeps out of the job's way: it takes no
// signals and preempts nobody when it wakes. Throws std::system_error if there is no thread to be had.
void start_background_thread(const char* name, std::function<void()> body);

// The CPU time of the calling thread, and of the background threads that have ended.
Nanos background_cpu_time();
// For the child of a fork.
void forget_background_threads();

}  // namespace ringside
