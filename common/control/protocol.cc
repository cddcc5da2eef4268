#include "common/control/protocol.h"

#include <cinttypes>
#include <cstdio>

#include "common/base/hash.h"
#include "common/base/text.h"

namespace ringside::control {

std::uint64_t hash_of_job(std::string_view job) {
  std::uint64_t hash = 0;
  for (const unsigned char letter : job.substr(0, sizeof(ringside_process::job) - 1))
    hash = mix(hash + letter);
  return hash;
}

std::string socket_name(const ringside_process& process) {
  return std::string(kSocketPrefix) + std::to_string(process.pid) + "-" + std::to_string(process.rank) + "-" +
         hex(hash_of_job(text_of(process.job))) + "-" + std::to_string(process.start_unix_ns);
}

std::optional<SocketName> parse_socket_name(const std::string& name) {
  SocketName parsed{};
  if (std::sscanf(name.c_str(), "control-%9d-%9d-%18" SCNx64, &parsed.pid, &parsed.rank, &parsed.job_hash) !=
      3)
    return std::nullopt;
  return parsed;
}

}  // namespace ringside::control
