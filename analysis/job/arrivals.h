// Without GPU timing, an operation's own records rarely show when its GPU reached it. Others' can.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// One kernel runs a group, so its first send shows when the GPU reached the receives as well.
void share_arrivals_in_groups(CommMember& member, ShapeSet& shapes);

// The ranks of an NVLink node pass a collective's data through each other, so the network sees them as one.
// Each gets its node's span: from when the last of their GPUs arrived, to the end of their network work.
void share_arrivals_in_node(std::span<CommMember* const> node, const NameTable& names, ShapeSet& shapes);

}  // namespace ringside::analysis
