#pragma once

#include "analysis/read/capture.h"
#include "common/model/sample.h"

namespace ringside::analysis {

// Makes the members of one process from its samples, which may come in any order and more than once.
// Their names are those of the capture.
void fill_from_samples(Capture& capture, std::vector<StoredEvent> samples);

}  // namespace ringside::analysis
