#include "plugin/trace/dump_files.h"

#include <filesystem>

#include "common/map/places.h"
#include "common/trace/chrome_writer.h"
#include "common/trace/format.h"
#include "plugin/base/interned_names.h"
#include "plugin/trace/disk_room.h"
#include "plugin/trace/file_names.h"
#include "plugin/trace/trace_file.h"
#include "plugin/trace/write_behind.h"

namespace ringside {
namespace {

// For those that nobody asked for.
constexpr std::uint64_t kLargestDump = 16 << 20, kLargestResumption = 1 << 20, kMostBytesOfProcess = 48 << 20;
constexpr std::size_t kMostFilesOfProcess = 16;

const char* kind_in_name(DumpReason reason) { return reason == DumpReason::kResumed ? "resumed" : "dump"; }

// Of any process, living or not.
std::uint64_t bytes_of_hosts_dumps(const std::string& path, const ringside_process& process) try {
  const std::optional<Folder> folder = Folder::named(path);
  if (!folder) return 0;
  std::uint64_t bytes = 0;
  for (const std::string& name : folder->list("", kMostEntries)) {
    struct stat status {};
    if ((name.starts_with("dump-") || name.starts_with("resumed-")) &&
        name.find(host_in_file_name(process)) != std::string::npos &&
        lstat(folder->path_of(name).c_str(), &status) == 0)
      bytes += status.st_size;
  }
  return bytes;
} catch (const std::runtime_error&) {
  return 0;  // writing there fails too, and says why
}

bool is_lack_of_room(const std::system_error& error) {
  const int number = error.code().value();
  return number == ENOSPC || number == EDQUOT || number == EFBIG;
}

}  // namespace

const char* text_of(DumpReason reason) {
  return std::array{"request", "hang", "peer_hang", "resumed", "abort"}[static_cast<std::size_t>(reason)];
}

std::uint64_t DumpFiles::own_bytes() const {
  std::uint64_t bytes = 0;
  for (const Written& file : unasked_) bytes += file.bytes;
  return bytes;
}

// Each process takes an equal part of what the others have left of a quarter, so all of them stay within it.
std::uint64_t DumpFiles::allowance(const ringside_process& process) const {
  const std::optional<std::uint64_t> free = free_bytes_in(settings_.output_dir);
  if (!free) return kMostBytesOfProcess;
  const std::uint64_t of_host = bytes_of_hosts_dumps(settings_.output_dir, process),
                      of_others = of_host - std::min(of_host, own_bytes()), quarter = (*free + of_host) / 4;
  return std::min(kMostBytesOfProcess,
                  (quarter - std::min(quarter, of_others)) / writers_in_job(settings_, process));
}

Dump::Room DumpFiles::make_room(const DumpRequest& request) {
  if (request.reason == DumpReason::kRequest) {
    const std::optional<std::uint64_t> free = free_bytes_in(request.path);
    const std::uint64_t share = free ? *free / 2 / writers_on_host(settings_) : UINT64_MAX;
    return {share, share};
  }
  const std::uint64_t allowed = allowance(request.info.process);
  // The history leaves room for the next dump's open operations.
  const std::uint64_t wanted =
      std::min(request.reason == DumpReason::kResumed ? kLargestResumption : kLargestDump, allowed / 2);
  while (!unasked_.empty()) {
    const bool are_too_many = unasked_.size() >= kMostFilesOfProcess;
    auto oldest = std::ranges::find_if(unasked_, &Written::is_outdated);
    if (oldest == unasked_.end() && are_too_many) oldest = unasked_.begin();
    if (oldest == unasked_.end() || (!are_too_many && own_bytes() + wanted <= allowed)) break;
    unlink(oldest->path.c_str());
    unasked_.erase(oldest);
  }
  const std::uint64_t left = allowed - std::min(allowed, own_bytes());
  return {std::min(left, kLargestDump), std::min(left, wanted)};
}

void DumpFiles::remove_dumps_of_wait() {
  std::erase_if(unasked_, [](const Written& file) {
    const bool is_of_wait = file.reason == DumpReason::kHang || file.reason == DumpReason::kPeerHang;
    if (is_of_wait) unlink(file.path.c_str());
    return is_of_wait;
  });
}

DumpFiles::Written DumpFiles::write_within(Dump::Room room, const DumpRequest& request, Dump& dump,
                                           const std::function<void()>& on_progress) const {
  dump.cut_to(room);
  AtomicFile file(
      path_of_capture(request.path, kind_in_name(request.reason), request.info, settings_.compresses),
      AtomicFile::IfTaken::kNumberIt, trace_format::kPartialSuffix);
  try {
    TraceFile text(file);
    const NameTable names(learned_names());
    ChromeWriter writer([&](std::string_view part) { text.write(part); }, request.info, names);
    WriteBehind write_behind(file);
    dump.write(writer, [&] {
      write_behind.follow(file.size());
      on_progress();
    });
    text.finish();
    file.commit();
  } catch (const std::exception&) {
    file.discard();
    throw;
  }
  return {file.path(), file.size(), request.reason, false};
}

std::string DumpFiles::write(const DumpRequest& request, Dump& dump,
                             const std::function<void()>& on_progress) {
  if (request.reason == DumpReason::kRequest)
    return write_within(make_room(request), request, dump, on_progress).path;
  const bool has_resumed = request.reason == DumpReason::kResumed;
  // A rank that only dumped for its peers dumps again only once it has moved.
  for (Written& file : unasked_)
    file.is_outdated |=
        has_resumed ? file.reason != DumpReason::kAbort : file.reason == DumpReason::kPeerHang;
  try {
    unasked_.push_back(write_within(make_room(request), request, dump, on_progress));
  } catch (const std::system_error& error) {
    // Or the folder would go on telling of a hang.
    if (has_resumed) remove_dumps_of_wait();
    // The free space does not show a user's quota.
    if (!is_lack_of_room(error)) throw;
    unasked_.push_back(write_within({0, 0}, request, dump, on_progress));
  }
  unasked_.back().is_outdated = has_resumed;
  return unasked_.back().path;
}

}  // namespace ringside
