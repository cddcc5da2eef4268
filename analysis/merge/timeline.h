// Writes the files of all ranks as one Chrome trace.
#pragma once

#include "analysis/merge/layout.h"
#include "analysis/read/progress.h"
#include "analysis/text/json.h"

namespace ringside::analysis {

// Its "ringside" object.
Json timeline_metadata(const Layout& layout);

struct TimelineCounts {
  std::uint64_t slices, arrows, backward_arrows;
};
// Throws std::runtime_error if the selection leaves no event.
TimelineCounts write_timeline(const Layout& layout, const Selection& selection, const TimelineSink& sink,
                              const Progress::Show& show);

}  // namespace ringside::analysis
