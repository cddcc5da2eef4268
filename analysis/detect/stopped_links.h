// The links that hold up a stuck operation.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

struct StoppedLink {
  const CommMember* sender;
  int channel;
  bool has_sent_all;
};

// Those on which that rank waits for data that the sender has handed over.
std::vector<StoppedLink> stopped_links_into(const RankOp& waiter);

}  // namespace ringside::analysis
