// Says who asks, through the MUNGE that Slurm's hosts share. Other hosts have no such library.
#pragma once

#include <sys/types.h>

#include <string>

namespace ringside::cli {

// Every credential begins so.
constexpr std::string_view kMungePrefix = "MUNGE:";

// An empty `socket` is MUNGE's default. Each throws std::runtime_error.
// It is good for one request.
std::string munge_credential(const std::string& socket);
uid_t user_of_munge_credential(const std::string& credential, const std::string& socket);

}  // namespace ringside::cli
