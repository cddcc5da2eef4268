#include "plugin/trace/write_behind.h"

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

}  // namespace ringside
