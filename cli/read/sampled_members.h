#pragma once

#include "cli/read/capture.h"

namespace ringside::cli {

// Makes the members of one process from its samples, which may come in any order and more than once.
void fill_from_samples(Capture& capture, std::vector<ringside_sample> samples);

}  // namespace ringside::cli
