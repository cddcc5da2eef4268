// Makes readings of a program's ranges and garbage collections, in fixed room.
#pragma once

#include <functional>
#include <map>

#include "common/model/reading.h"

namespace ringside {

// The range that stands for one.
constexpr std::string_view kGcRange = "garbage collection";

// A long one is a reading of its own while there is room, as a pause that moves shows only by its time.
class RangeTotals {
 public:
  explicit RangeTotals(std::function<void(const Reading&)> emit) : emit_(std::move(emit)) {}

  void add(std::string_view name, Nanos start, Nanos end);
  // Emits the sums if their interval is over.
  void advance(Nanos now);

 private:
  struct Total {
    Reading sum;
    unsigned alone = 0;
  };

  std::function<void(const Reading&)> emit_;
  std::map<std::string, Total, std::less<>> totals_;
  unsigned alone_ = 0;
  Nanos due_ = 0;
};

}  // namespace ringside
