// How much of a disk traces and dumps may take. It is the job's disk, and its next checkpoint comes first.
// All of this may wait for the disk.
#pragma once

#include <ringside/sample_map.h>

#include <optional>
#include <string>

#include "common/base/descriptor.h"
#include "common/base/settings.h"

namespace ringside {

// For a folder that may not exist yet. Empty if its file system does not say.
std::optional<std::uint64_t> free_bytes_in(const std::string& folder);

// Of this user, as far as it can see them. At least 1.
std::uint64_t ranks_on_host(const Settings& settings);
// How many processes may be writing beside this one, with it. Containers hide some, so it is at least 8.
std::uint64_t writers_on_host(const Settings& settings);
// The same, if the disk is shared with the job's other hosts.
std::uint64_t writers_in_job(const Settings& settings, const ringside_process& process);

// Follows the free space under a growing trace. All traces stop at the same level, so they need not talk.
class TraceRoom {
 public:
  TraceRoom(const Descriptor& file, std::uint64_t writers);

  bool is_due(std::uint64_t size) const { return size >= next_look_; }
  // `unwritten` is the part of `size` that has yet to reach the file.
  void look(std::uint64_t size, std::uint64_t unwritten);
  // While it runs, with the bytes that this host's traces will need when they end.
  void look_ahead(std::uint64_t needed);
  // Then it should end.
  bool was_short() const { return was_short_; }
  // It may take no more steps; nothing more.
  bool is_low() const { return is_low_; }
  bool is_used_up() const { return is_used_up_; }

 private:
  const Descriptor& file_;
  std::uint64_t stride_ = 0, low_ = 0, used_up_ = 0, next_look_ = UINT64_MAX;
  bool is_low_ = false, is_used_up_ = false, was_short_ = false;
};

}  // namespace ringside
