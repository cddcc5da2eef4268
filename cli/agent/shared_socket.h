#pragma once

#include "common/base/local_socket.h"

namespace ringside::cli {

// Makes its folder too. Throws std::runtime_error, also if another agent has it.
LocalSocket listen_to_all_users(const std::string& path);

}  // namespace ringside::cli
