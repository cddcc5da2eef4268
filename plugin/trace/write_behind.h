// Sends a growing file on to the disk and gives its pages back, so that a trace does not fill the job's page
// cache. The kernel then reuses them, and in a virtual machine a fresh page can cost more than its JSON.
#pragma once

#include <memory>

#include "common/base/atomic_file.h"

namespace ringside {

class WriteBehind {
 public:
  static constexpr std::uint64_t kStrideBytes = 16 << 20;

  // It must outlive the file's commit: closing its descriptor sooner would use up a network file system's
  // error.
  explicit WriteBehind(const AtomicFile& file)
      : own_(std::make_shared<Descriptor>(file.descriptor().duplicate())) {}

  // Never waits or fails: where the disk is slow, the cache takes the rest as it otherwise would.
  void follow(std::uint64_t size);
  // For a file that was written faster than a disk can take it: goes on for some seconds.
  void catch_up();

 private:
  std::shared_ptr<Descriptor> own_;  // shared with the thread, while one is at work
  std::uint64_t followed_ = 0;
};

}  // namespace ringside
