#pragma once

#include <functional>

#include "common/base/clock.h"

namespace ringside {

// Runs `body`, which must not throw, on a detached thread that keeps out of the job's way: it takes no
// signals and preempts nobody when it wakes. Throws std::system_error if there is no thread to be had.
void start_background_thread(const char* name, std::function<void()> body);

// Of all those threads, running or ended. One that is just ending may be missed.
Nanos background_cpu_time();
// For the child of a fork.
void forget_background_threads();

}  // namespace ringside
