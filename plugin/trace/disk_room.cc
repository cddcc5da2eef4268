#include "plugin/trace/disk_room.h"

#include <sys/statvfs.h>

#include <algorithm>
#include <filesystem>

#include "common/control/protocol.h"
#include "common/map/places.h"

namespace ringside {
namespace {

constexpr std::uint64_t kUsualRanksOfHost = 8;
constexpr std::uint64_t kShortestStride = 4 << 10, kLongestStride = 16 << 20;
// Or one trace after another would halve the free space down to nothing.
constexpr std::uint64_t kAlwaysFreeBytes = 1 << 30, kAlwaysFreePart = 10;

std::uint64_t free_bytes_of(const struct statvfs& disk) { return disk.f_bavail * disk.f_frsize; }

}  // namespace

std::optional<std::uint64_t> free_bytes_in(const std::string& folder) {
  struct statvfs disk {};
  for (std::filesystem::path path = std::filesystem::absolute(folder); statvfs(path.c_str(), &disk) != 0;
       path = path.parent_path())
    if (!path.has_relative_path()) return std::nullopt;
  return disk.f_blocks == 0 ? std::nullopt : std::optional(free_bytes_of(disk));
}

std::uint64_t ranks_on_host(const Settings& settings) try {
  const std::optional<Folder> folder = own_run_place(settings).open();
  return std::max<std::uint64_t>(1, folder ? folder->list(control::kSocketPrefix, kMostEntries).size() : 0);
} catch (const std::runtime_error&) {
  return 1;
}

std::uint64_t writers_on_host(const Settings& settings) {
  return std::max(kUsualRanksOfHost, ranks_on_host(settings));
}

std::uint64_t writers_in_job(const Settings& settings, const ringside_process& process) {
  return std::max<std::uint64_t>(writers_on_host(settings), std::max(process.world_size, 0));
}

// Between two looks, all writers together take a sixteenth at most. So half of the free space stays.
TraceRoom::TraceRoom(const Descriptor& file, std::uint64_t writers) : file_(file) {
  struct statvfs disk {};
  if (fstatvfs(file.get(), &disk) != 0 || disk.f_blocks == 0) return;
  const std::uint64_t sixteenth = free_bytes_of(disk) / 16;
  stride_ = std::clamp(sixteenth / writers, kShortestStride, kLongestStride);
  used_up_ =
      std::max(9 * sixteenth, std::min(kAlwaysFreeBytes, disk.f_blocks * disk.f_frsize / kAlwaysFreePart));
  low_ = used_up_ + std::min(sixteenth, kAlwaysFreeBytes);
  next_look_ = 0;
}

void TraceRoom::look(std::uint64_t size, std::uint64_t unwritten) {
  next_look_ = size + stride_;
  struct statvfs disk {};
  if (fstatvfs(file_.get(), &disk) != 0) return;
  const std::uint64_t free = free_bytes_of(disk), promised = kUsualRanksOfHost * unwritten;
  is_low_ |= free < low_ + promised;
  is_used_up_ |= free < used_up_ + promised;
  was_short_ |= is_low_;
}

void TraceRoom::look_ahead(std::uint64_t needed) {
  struct statvfs disk {};
  if (low_ == 0 || fstatvfs(file_.get(), &disk) != 0) return;
  is_used_up_ |= free_bytes_of(disk) < used_up_;
  was_short_ |= free_bytes_of(disk) < low_ + needed;
}

}  // namespace ringside
