// How long the bytes that a process sends are on the wire, lately, from its weighted samples.
#pragma once

#include <optional>
#include <span>

#include "common/base/clock.h"
#include "common/model/sample.h"

namespace ringside::cli {

class WirePace {
 public:
  // It includes what the process sends for its siblings, as that leaves by its port.
  void add(std::span<const ringside_sample> samples, Nanos now);
  // A geometric mean, which a few long waits hardly move. None from too few samples.
  std::optional<double> seconds_for_byte() const;

 private:
  // Older samples count for less in each.
  double logs_ = 0, weights_ = 0, squared_weights_ = 0;
  Nanos updated_ = 0;
};

}  // namespace ringside::cli
