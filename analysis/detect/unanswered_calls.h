// Work on NVLink has no open operation without GPU stamps. A rank then waits in the first call that a peer
// has not made.
#pragma once

#include <deque>

#include "analysis/detect/stuck_ops.h"

namespace ringside::analysis {

class UnansweredCalls {
 public:
  // It has none unless nothing is seen to run in the job, and all its ranks have long been quiet.
  explicit UnansweredCalls(const Job& job);

  // They point into this object.
  const std::vector<StuckOp>& stuck_ops() const { return stuck_ops_; }

 private:
  ShapeSet shapes_;
  std::deque<Op> ops_;
  std::vector<StuckOp> stuck_ops_;
};

}  // namespace ringside::analysis
