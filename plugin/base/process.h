// Who a process is, in terms that hold after it has gone.
#pragma once

#include <ringside/sample_map.h>

#include <optional>

namespace ringside {

ringside_process identify_this_process();

// Empty if that process's pid means nothing here: another host or PID namespace.
std::optional<bool> is_running(const ringside_process& process);

}  // namespace ringside
