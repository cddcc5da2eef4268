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
  // A marker that comes several times in a step shows by steps that are unlike the rest.
  void note_odd_step() { ++odd_steps_; }
  Nanos time() const { return progress_.time; }

 private:
  // The latest occurrences of one call.
  struct Series {
    struct Occurrence {
      Progress progress;
      std::uint64_t odd_steps;
    };
    const Occurrence& before(std::size_t back) const { return latest[(count - 1 - back) % latest.size()]; }
    Progress step(std::size_t back) const { return before(back).progress - before(back + 1).progress; }
    bool is_steady() const;

    std::array<Occurrence, kRepeats + 1> latest{};
    std::size_t count = 0;
  };

  void pass_time(const DigestedCall& call);
  std::uint64_t signature_of(const DigestedCall& call);
  void forget_stalest();
  bool spans_more(const Series& series, const DigestedCall& call) const;

  Progress progress_;
  bool is_in_hole_ = true;  // since the last end, the rank may have waited unseen
  std::uint64_t context_ = 0, odd_steps_ = 0;
  std::unordered_map<std::uint64_t, Series> series_;

  std::uint64_t marker_ = 0, calls_of_step_ = 0;
  Progress step_began_;
  FoundStep step_, ended_;
};

}  // namespace ringside
