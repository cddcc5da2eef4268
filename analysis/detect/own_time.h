// How much of its time a rank spends outside NCCL.
#pragma once

#include "analysis/detect/stragglers.h"

namespace ringside::analysis {

// A rank is compared with those that do the same work, such as the same pipeline stage of other replicas,
// and of which Ringside sees as much.
struct Role {
  std::size_t sure_members = 0, unsure_members = 0;  // with operations whose arrival is known, and is not
  unsigned directions = 0;  // a bit each for sending and receiving, up and down the pipeline
  bool has_lone_receives = false;
  auto operator<=>(const Role&) const = default;  // NOLINT(modernize-use-nullptr)
};

class OwnTime {
 public:
  explicit OwnTime(const Job& job);

  // Sets the straggler's periods and its shares of time.
  Role measure(Straggler& straggler, Period span);

 private:
  Nanos last_end_before(Nanos time, const Rank& rank);
  std::optional<Period> time_behind_siblings(const CommMember& member, const Op& op);

  std::size_t most_nodes_ = 0;  // of any communicator
  std::unordered_map<const Rank*, std::vector<Nanos>> ends_;
};

}  // namespace ringside::analysis
