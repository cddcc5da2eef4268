#pragma once

namespace ringside::cli {

// Leaves a process that records how the descendants of this one end, and ends with them. It is no child of
// this one, and holds none of its files. The job runs whether or not that works.
void leave_lookout_behind();

}  // namespace ringside::cli
