// The names of a job's hosts, each with a port or without.
#pragma once

#include <string>
#include <vector>

namespace ringside::cli {

// From a list such as "gpu[01-16,20],login:9000", without repeats. Throws std::runtime_error.
std::vector<std::string> hosts_in(std::string_view list);
// Empty if there is no Slurm here, or it knows no such job.
std::vector<std::string> hosts_from_slurm(const std::string& job);

std::string without_port(const std::string& host);

}  // namespace ringside::cli
