#pragma once

#include "analysis/replay/mends.h"

namespace ringside::analysis {

// Gives all ranks the mean work of each call site, once they have had those mends.
Mend even_work(const Graph& graph, Stretch stretch, std::span<const Mend* const> mends);

// Of such a mend, leaves as sure only what uneven batches or loaders would cause.
Mend with_noise_in_doubt(const Graph& graph, Mend mend);

}  // namespace ringside::analysis
