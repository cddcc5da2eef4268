// Where a slice goes in the viewer. Slices on one thread must not overlap, so a track has several lanes,
// each a "thread" whose tid puts it in reading order: host events and tasks, then each channel.
#pragma once

#include <string>
#include <vector>

#include "common/model/event.h"
#include "common/trace/format.h"

namespace ringside {

using TrackId = std::uint32_t;

using trace_format::kRoundingMargin;

// How many lanes a track may have, and so how far apart the tids of tracks are.
constexpr std::uint32_t kLanesPerTrack = 1000;

TrackId track_of(const Event& event);
std::string track_name(const Event& event);

class Lanes {
 public:
  // The first lane that has room; kLanesPerTrack if there is none. Tasks are retired out of order, so for
  // them `use_gaps` also looks between a lane's recent slices.
  std::uint32_t place(Nanos start, Nanos end, bool use_gaps) {
    end += kRoundingMargin;
    std::uint32_t number = 0;
    for (; number < lanes_.size() && lanes_[number].free_from > start; ++number)
      if (use_gaps && lanes_[number].fill_gap(start, end)) return number;
    if (number == lanes_.size()) {
      if (number == kLanesPerTrack) return number;
      lanes_.emplace_back();
    }
    Lane& lane = lanes_[number];
    if (use_gaps) lane.add_gap(start);
    lane.free_from = end;
    return number;
  }
  std::size_t size() const { return lanes_.size(); }

 private:
  struct Lane {
    struct Gap {
      Nanos from, to;
    };
    Nanos free_from = 0;
    std::vector<Gap> gaps;  // in order

    void add_gap(Nanos until);
    bool fill_gap(Nanos start, Nanos end);
  };

  std::vector<Lane> lanes_;
};

}  // namespace ringside
