// Finds a process's steps as they come, from the order of its calls. A step lasts from one occurrence of some
// call, the marker, to the next.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "common/model/event.h"

namespace ringside {

// A collective, send or receive, with what a digest needs of it.
struct DigestedCall {
  // How much of its time is known to be inside NCCL.
  enum class Sight : std::uint8_t { kOnlyCall, kOnlyEnd, kWhole };

  Nanos order;  // by which calls are taken in turn
  Nanos arrival, end;
  std::uint64_t comm, bytes;
  std::uint32_t seq;
  std::int32_t peer;
  Name function;
  Sight sight;
  bool is_alone_on_node;  // in its communicator, so it has left when its network work has ended
};

// What has passed since a process began, or in a step.
struct Progress {
  Nanos time = 0, own = 0, in_nccl = 0;
  std::uint64_t calls = 0, bytes = 0;

  Progress operator-(const Progress& before) const {
    return {time - before.time, own - before.own, in_nccl - before.in_nccl, calls - before.calls,
            bytes - before.bytes};
  }
};

struct FoundStep : Progress {
  struct Longest {
    Nanos length = 0, end = 0;
  };

  Nanos end = 0;
  Longest gap{};      // of own work
  Longest silence{};  // between the ends of two calls
  DigestedCall after_gap{};
  bool is_timed = false;
};

class StepFinder {
 public:
  static constexpr std::size_t kRepeats = 3;

  struct NewMarker {
    std::array<Progress, kRepeats> steps;  // the latest that it would have given
    Nanos parts_since;  // the steps that were found after this were only parts of such steps; or kForever
  };
  struct Outcome {
    const FoundStep* step = nullptr;  // that the call ended; it lasts until the next call
    std::optional<NewMarker> marker{};
  };

  Outcome add(const DigestedCall& call);
  // A marker that comes several times in a step shows by steps that are unlike the rest: in their calls, or
  // in their time.
  void note_delayed_step() { ++counts_.odd_steps; }
  Nanos time() const { return progress_.time; }

 private:
  struct Counts {
    std::uint64_t steps = 0, odd_steps = 0;
  };
  // The latest occurrences of one call; or of those that came a certain number of calls after the one before.
  struct Series {
    struct Occurrence {
      Progress progress;
      Counts counts;
    };
    const Occurrence& before(std::size_t back) const { return latest[(count - 1 - back) % latest.size()]; }
    Progress step(std::size_t back) const { return before(back).progress - before(back + 1).progress; }
    bool is_steady() const;

    std::array<Occurrence, kRepeats + 1> latest{};
    std::size_t count = 0;
    std::uint64_t place = 0;  // of the last, among the calls that are not of scalars
  };
  struct Marker {
    std::uint64_t signature = 0;
    Progress step{};                // when it was chosen
    bool is_of_microbatch = false;  // as far as its kind shows
  };

  void pass_time(const DigestedCall& call);
  Series& note(std::uint64_t signature);
  void forget_stalest();
  bool spans_more(const Series& series, bool is_of_gradients) const;
  std::optional<NewMarker> consider(const Series& series, Marker candidate, bool is_of_gradients);

  Progress progress_;
  bool is_in_hole_ = true;  // since the last end, the rank may have waited unseen
  std::uint64_t place_ = 0;
  Counts counts_;
  std::unordered_map<std::uint64_t, Series> series_;

  Marker marker_;
  Progress step_began_;
  FoundStep step_, ended_;
  std::uint64_t calls_hash_ = 0, calls_hash_before_ = 0;  // of a step, without sizes and scalars
};

}  // namespace ringside
