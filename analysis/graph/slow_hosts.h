// A host that runs ahead can be slow in every step, and yet delay its GPU only after it has waited for it.
#pragma once

#include <map>

#include "analysis/graph/graph.h"

namespace ringside::analysis {

// By signature: how much longer than its like that rank's host takes to make such a call in most of those
// steps, while its GPU is still busy.
std::map<std::uint64_t, double> hidden_host_delays(const Graph& graph, Index timeline, Stretch stretch);

}  // namespace ringside::analysis
