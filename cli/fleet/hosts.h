// The names of a job's hosts, each with a port or without.
#pragma once

#include <string>
#include <vector>

namespace ringside::cli {

// From a list such as "gpu[01-16,20],login:9000", without repeats. Throws std::runtime_error.
std::vector<std::string> hosts_in(std::string_view list);

std::string without_port(const std::string& host);
// From its host, with a port or without, or from any URL of its root.
std::string url_of_watch(std::string_view place);

}  // namespace ringside::cli
