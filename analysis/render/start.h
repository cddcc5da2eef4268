// The words for a job that hangs before its first communicator.
#pragma once

#include "analysis/render/wording.h"

namespace ringside::analysis {

struct CauseText {
  std::string_view name, predicate, check_next;
};

Wording wording_of_start(const Finding& finding, const Hang& hang, const CauseText& cause);

}  // namespace ringside::analysis
