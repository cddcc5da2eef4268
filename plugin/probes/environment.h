// Versions and tuning variables, as ringside_environment has them.
#pragma once

#include <string>

namespace ringside {

// For NCCL's thread, in its init: another could meet the program's setenv. `of_nccl` is any address in NCCL.
std::string describe_environment(const void* of_nccl);

}  // namespace ringside
