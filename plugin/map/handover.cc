#include "plugin/map/handover.h"

#include <filesystem>

#include "common/base/local_socket.h"
#include "common/base/text.h"
#include "common/control/grant.h"

namespace ringside {
namespace {

constexpr Nanos kGrantTime = 5 * kSecond;

// Anything else could shrink under the job, and kill it with SIGBUS.
bool is_bpf_map(const Descriptor& file) {
  std::error_code ignored;
  return std::filesystem::read_symlink(file.proc_path(), ignored) == "anon_inode:bpf-map";
}

}  // namespace

StoredMap ask_agent_for_map(const std::string& socket, const ringside_process& process) {
  const LocalSocket agent = LocalSocket::connect_to(socket);
  if (!agent.valid() || !agent.send(MapRequest{RINGSIDE_MAP_VERSION, process}) || !agent.wait(kGrantTime))
    return {};
  Descriptor map;
  const std::optional<MapGrant> grant = agent.receive<MapGrant>(&map);
  if (!grant) return {};
  if (grant->refusal[0] != '\0') throw std::runtime_error(text_of(grant->refusal));
  if (!is_bpf_map(map)) throw std::runtime_error("what it sent is not a BPF map");
  return map_for_writing(map, kFullCapacity, /*is_bpf=*/true);
}

}  // namespace ringside
