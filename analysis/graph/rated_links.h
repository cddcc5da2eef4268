// Compares what each host sends with what its ports are rated for. That needs no like link.
#pragma once

#include "analysis/observe/observations.h"

namespace ringside::analysis {

struct SendingHost {
  std::string host;
  double gbs = 0;                   // at most: as if all of a communicator's links sent at once
  std::optional<double> rated_gbs;  // of as many ports as it has ranks that send
  double bytes = 0;
  std::size_t senders = 0;
  // With the nanoseconds that each spent on the wire, beyond the messages' latency.
  std::vector<std::pair<const Link*, double>> links;
};

// Those that sent enough large messages to tell.
std::vector<SendingHost> sending_hosts(const Job& job);

}  // namespace ringside::analysis
