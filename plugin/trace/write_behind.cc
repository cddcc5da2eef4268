#include "plugin/trace/write_behind.h"

#include <thread>

#include "plugin/base/thread.h"

namespace ringside {

void WriteBehind::follow(std::uint64_t size) {
  if (size - followed_ < kStrideBytes || own_.use_count() > 1 || !own_->valid()) return;
  followed_ = size / kStrideBytes * kStrideBytes;  // the writer is still adding to the last pages
  try {
    // One call starts the writing of dirty pages, and drops those that earlier calls have had written.
    start_background_thread("ringside-flush", [own = own_, end = static_cast<off_t>(followed_)] {
      posix_fadvise(own->get(), 0, end, POSIX_FADV_DONTNEED);
    });
  } catch (const std::system_error&) {
    // The next stride tries again.
  }
}

// To wait for the disk instead would hold up the process's exit.
void WriteBehind::catch_up() {
  if (followed_ == 0) return;
  try {
    start_background_thread("ringside-flush", [own = own_] {
      for (const int seconds : {0, 1, 2, 4, 8, 16}) {
        std::this_thread::sleep_for(std::chrono::seconds(seconds));
        posix_fadvise(own->get(), 0, 0, POSIX_FADV_DONTNEED);
      }
    });
  } catch (const std::system_error&) {
    // The kernel takes the pages when it needs them.
  }
}

}  // namespace ringside
