// The BPF side of a sample map. It makes the system calls itself, as a job's host may have no libbpf 1.
// Everything here throws std::runtime_error, with a message that says what would mend it.
#pragma once

#include <cstdint>
#include <string>

#include "common/base/descriptor.h"

namespace ringside::bpf {

// A BTF-typed, mappable array with one value, which is a map of full capacity.
Descriptor create_map();
void pin(const Descriptor& map, const std::string& path);

struct PinnedMap {
  Descriptor fd;
  std::size_t bytes;
  std::uint32_t id;
};
PinnedMap open_pinned(const std::string& path);

// Whether anyone still holds the map. False too without CAP_SYS_ADMIN, which it takes to ask.
bool map_exists(std::uint32_t id);

// Whether `path` is on a bpffs, or would be if it were made.
bool is_on_bpffs(const std::string& path);
bool is_on_bpffs(const Descriptor& file);

}  // namespace ringside::bpf
