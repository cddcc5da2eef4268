// Finds which kernels waited for which, and for how long.
//
// Ranks leave an operation at about the same moment, so one that spent less time in it arrived later. That
// needs no common clock. Where the clocks are known to be closer than the two ends, they correct it.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analysis/job/groups.h"
#include "analysis/observe/sources.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

class MeetingFinder {
 public:
  MeetingFinder(Observations& seen, const Clocks& clocks) : seen_(seen), clocks_(clocks) {
    for (const Timeline& timeline : seen.timelines) {
      for (const CommMember* member : timeline.rank->members)
        kernels_[member].assign(member->ops.size(), kNoIndex);
      for (Index index = timeline.first; index < timeline.last; ++index)
        kernel_with(*seen.kernels[index].member, *seen.kernels[index].op) = index;
    }
    for (const auto& [member, kernels] : kernels_)
      for_each_group(*member, [&, own = member](std::span<const Op* const> group) {
        for (const Op* op : group) kernel_with(*own, *op) = kernel_with(*own, *group.front());
      });
  }

  void add_meetings_of(const Comm& comm) {
    std::map<Index, std::vector<Index>> peers;
    std::vector<Index> members;
    for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
      members.clear();
      for (const auto& [member, op] : rank_ops)
        if (const Index kernel = kernel_with(*member, *op); kernel != kNoIndex) members.push_back(kernel);
      if (members.size() < 2 || members[0] == members[1]) return;
      if (rank_ops.front().op->shape->is_p2p()) {
        for (const auto& [own, peer] : {std::pair(members[0], members[1]), std::pair(members[1], members[0])})
          if (may_have_waited(seen_.kernels[own], seen_.kernels[peer])) peers[own].push_back(peer);
      } else if (!comm.miscounted.contains(rank_ops.front().op->shape->function)) {
        add_collective(members);
      }
    });
    for (auto& [kernel, others] : peers) add_exchange(kernel, others);
  }

 private:
  Index& kernel_with(const CommMember& member, const Op& op) {
    return kernels_[&member][&op - member.ops.data()];
  }

  // Of their clocks, if it is known.
  std::optional<double> error_between(const Kernel& kernel, const Kernel& other) const {
    const ClockEstimate &own = clocks_.of(*kernel.member->owner->process),
                        &others = clocks_.of(*other.member->owner->process);
    if (&own == &others) return 0;
    if (!own.error || !others.error) return std::nullopt;
    return static_cast<double>(*own.error) + static_cast<double>(*others.error);
  }

  // By how much the kernel's end differs from the other's, at least.
  double end_after(const Kernel& kernel, const Kernel& other) const {
    const auto difference = static_cast<double>(kernel.end - other.end);
    const double error = error_between(kernel, other).value_or(HUGE_VAL);
    return difference - std::clamp(difference, -error, error);
  }

  // A kernel that is shorter than the other came later or ended earlier, and only the clocks tell which.
  // Where an early end is likelier, it is as early as their error allows.
  double end_before(const Kernel& kernel, const Kernel& other) const {
    const double least = end_after(other, kernel), difference = static_cast<double>(other.end - kernel.end);
    const auto shorter = static_cast<double>((other.end - other.arrival) - (kernel.end - kernel.arrival));
    const std::optional<double> error = error_between(kernel, other);
    return error && 2 * difference > shorter ? std::max(least, std::min(shorter, difference + *error))
                                             : least;
  }

  // From the other's end.
  double arrival_of(const Kernel& kernel, const Kernel& other) const {
    return end_after(kernel, other) - static_cast<double>(kernel.end - kernel.arrival);
  }

  // Not for a peer that came after its end. A send that fits its buffer ends at once, and the two ends of a
  // graph's replay on NVLink can be paired wrongly. But a proxy notes a receiver's arrival a little late.
  bool may_have_waited(const Kernel& kernel, const Kernel& peer) const {
    return arrival_of(peer, kernel) <=
           (peer.end_may_lag ? static_cast<double>(kernel.end - kernel.arrival) / 100 : 0);
  }

  void add_collective(const std::vector<Index>& members) {
    std::vector<std::pair<Nanos, Index>> ends;
    ends.reserve(members.size());
    for (const Index member : members) ends.emplace_back(seen_.kernels[member].end, member);
    const Kernel& typical = seen_.kernels[percentile(ends, 50).second];
    std::vector<double> arrivals;
    arrivals.reserve(members.size());
    for (const Index member : members) arrivals.push_back(arrival_of(seen_.kernels[member], typical));
    const double last = std::ranges::max(arrivals);
    const Kernel& last_to_end = seen_.kernels[std::ranges::max(ends).second];
    const Index meeting = seen_.add_meeting(members);
    for (std::size_t at = 0; at < members.size(); ++at) {
      Kernel& kernel = seen_.kernels[members[at]];
      const Shape& shape = *kernel.op->shape;
      const auto length = static_cast<double>(kernel.end - kernel.arrival);
      // A Broadcast's root can end well before the others have come.
      if (last - arrivals[at] > 1.25 * length && !involves_all(shape.function)) continue;
      kernel.wait = static_cast<float>(std::min(last - arrivals[at], length));
      kernel.meeting = meeting;
      // A rank's network work can be done while its GPU still waits for a slow link elsewhere.
      // Where ranks are missing, so may be the messages that show how close the clocks are.
      const bool is_whole = !kernel.member->communicator->lacks_a_rank();
      const double early =
          is_whole ? end_before(kernel, last_to_end) : static_cast<double>(last_to_end.end - kernel.end);
      if (!shape.is_timed_by_gpu() && involves_all(shape.function))
        kernel.end_range = static_cast<float>(std::max(early, 0.0));
    }
  }

  void add_exchange(Index own, std::vector<Index>& others) {
    Kernel& kernel = seen_.kernels[own];
    std::ranges::sort(others);
    others.erase(std::unique(others.begin(), others.end()), others.end());
    for (const Index other : others)
      kernel.wait =
          std::max(kernel.wait, static_cast<float>(std::min(arrival_of(seen_.kernels[other], kernel), 0.0) -
                                                   arrival_of(kernel, kernel)));
    others.push_back(own);
    kernel.meeting = seen_.add_meeting(others);
  }

  Observations& seen_;
  const Clocks& clocks_;
  std::unordered_map<const CommMember*, std::vector<Index>> kernels_;  // by the member's operations
};

}  // namespace

void add_meetings(Observations& seen, const Clocks& clocks) {
  MeetingFinder finder(seen, clocks);
  for (const Comm& comm : seen.job->comms) finder.add_meetings_of(comm);
}

}  // namespace ringside::analysis
