#include "pipeline.h"

#include <algorithm>

std::vector<PipelineMove> oneForwardOneBackward(int stage, int stages, int microbatches) {
  constexpr double forward = 1, backward = 2;
  const int previous = stage - 1, next = stage + 1 < stages ? stage + 1 : -1;
  const int filling = std::min(stages - stage - 1, microbatches), steady = microbatches - filling;
  std::vector<PipelineMove> moves;
  for (int batch = 0; batch < filling; batch++) {
    moves.push_back({0, -1, previous});
    moves.push_back({forward, next, -1});
  }
  if (steady > 0) moves.push_back({0, -1, previous});
  for (int batch = 0; batch < steady; batch++) {
    moves.push_back({forward, next, next});
    moves.push_back({backward, previous, batch + 1 < steady ? previous : -1});
  }
  for (int batch = 0; batch < filling; batch++) {
    moves.push_back({0, -1, next});
    moves.push_back({backward, previous, -1});
  }
  return moves;
}
