// Writes dumps, and keeps those that nobody asked for within their share of the disk.
#pragma once

#include <deque>

#include "common/base/settings.h"
#include "plugin/trace/dump.h"

namespace ringside {

enum class DumpReason { kRequest, kHang, kPeerHang, kResumed, kAbort };
const char* text_of(DumpReason reason);

struct DumpRequest {
  DumpReason reason;
  std::string path;  // a file or a folder
  CaptureInfo info;
};

// For the files' threads, one after another.
class DumpFiles {
 public:
  explicit DumpFiles(const Settings& settings) : settings_(settings) {}

  // Returns the file's path. Throws std::system_error, and then leaves nothing behind.
  std::string write(const DumpRequest& request, Dump& dump, const std::function<void()>& on_progress);

 private:
  struct Written {
    std::string path;
    std::uint64_t bytes;
    DumpReason reason;
    bool is_outdated;  // the job has moved on since
  };

  std::uint64_t own_bytes() const;
  std::uint64_t allowance(const ringside_process& process) const;
  Dump::Room make_room(const DumpRequest& request);
  void remove_dumps_of_wait();
  Written write_within(Dump::Room room, const DumpRequest& request, Dump& dump,
                       const std::function<void()>& on_progress) const;

  const Settings& settings_;
  std::deque<Written> unasked_;  // oldest first
};

}  // namespace ringside
