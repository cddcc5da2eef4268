// What goes into a merged timeline, and where its text goes.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::analysis {

enum class Detail { kCollectives, kChannels, kSteps };

struct Selection {
  std::vector<std::pair<int, int>> ranks;  // first and last; all if there are none
  std::vector<std::string> comms;          // names or hashes; all if there are none
  Nanos from = 0, to = kForever;           // after the first event
  Detail detail = Detail::kSteps;

  bool has_rank(int rank) const {
    const auto holds = [rank](const std::pair<int, int>& range) {
      return rank >= range.first && rank <= range.second;
    };
    return ranks.empty() || std::ranges::any_of(ranks, holds);
  }
};

// Called from several threads at once, each time with whole lines.
using TimelineSink = std::function<void(std::string_view text)>;

}  // namespace ringside::analysis
