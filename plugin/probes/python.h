// Asks the process's own Python, if it has one, for its uncaught exception and for where it pauses. The
// program needs no change, and gets no signal handler.
#pragma once

#include <functional>
#include <string>

#include "common/base/probes.h"

namespace ringside {

// Both texts are as in a map, and either may be empty.
struct PythonReport {
  std::string exception, stack;
  bool is_uncaught = false, is_exiting = false;
};

// The hooks go in when Python's main thread next runs. `report` is called on any thread, and must not throw.
void watch_python(ProbeSet off, std::function<void(const PythonReport&)> report);
// It does not wait: a thread of its own takes the GIL when it can, and reports.
void ask_where_python_is();

}  // namespace ringside
