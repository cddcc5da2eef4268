#pragma once

#include <functional>

namespace ringside {

// Runs `body`, which must not throw, on a detached thread that keeps out of the job's way: it takes no
// signals and preempts nobody when it wakes. Throws std::system_error if there is no thread to be had.
void start_background_thread(const char* name, std::function<void()> body);

}  // namespace ringside
