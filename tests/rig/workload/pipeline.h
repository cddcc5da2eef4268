// One stage's part of a training step under the one-forward-one-backward schedule.
#pragma once

#include <vector>

// Some computing, and then what is exchanged, as one group. Peers are stages, or -1.
struct PipelineMove {
  double compute = 0;  // in forward passes of one microbatch
  int sendTo = -1, receiveFrom = -1;
};

std::vector<PipelineMove> oneForwardOneBackward(int stage, int stages, int microbatches);
