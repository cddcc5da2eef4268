// Samples are too far apart to show what followed what, but they do show each rank's total time in NCCL.
// They are dealt into a few equal parts. Each part becomes one step, in which every rank works and then meets
// all the others. How the parts differ shows the error of sampling.
#include <algorithm>
#include <array>

#include "analysis/observe/sources.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kParts = 8;

struct SampledRank {
  std::array<double, kParts> in_nccl{};  // shares of its time
  std::uint64_t signature = 0;           // equal for ranks of which the same is seen
  std::size_t arrivals = 0;
  double in_unseen_receives = 0;
};

SampledRank sum_up(const Rank& rank) {
  SampledRank sums;
  std::set<std::uint64_t> roles;
  const double span = std::max(time_within(rank.process->traced, kAlways), 1.0);
  for (const CommMember* member : rank.members) {
    std::map<std::pair<Name, int>, std::vector<const Op*>> series;
    for (const Op& op : member->ops)
      if (op.shape->is_timed()) series[{op.key().function, op.key().peer}].push_back(&op);
    for (const auto& [key, ops] : series) {
      double count = 0;
      for (const Op* op : ops) count += op->shape->weight;
      for (std::size_t part = 0; part < kParts; ++part) {
        double time = 0, weight = 0;
        for (std::size_t at = part % ops.size(); at < ops.size(); at += kParts) {
          time += static_cast<double>(ops[at]->blocked) * ops[at]->shape->weight;
          weight += ops[at]->shape->weight;
        }
        sums.in_nccl[part] += time / std::max(weight, 1.0) * count / span;
      }
      const auto known = std::ranges::count_if(ops, [](const Op* op) { return op->shape->arrival_known; });
      sums.arrivals += known;
      for (const Op* op : ops)
        if (key.first == Name::kRecv && !op->shape->arrival_known)
          sums.in_unseen_receives += static_cast<double>(op->blocked) * op->shape->weight / span;
      // A pipeline's stages differ in the directions of their sends and receives.
      const int size = member->communicator->size;
      const std::uint64_t direction =
          is_p2p(key.first) ? mixed(static_cast<std::uint64_t>(key.first), member->distance_to(key.second))
                            : 0;
      roles.insert(mixed(mixed(size, 2 * known > std::ssize(ops)), direction));
    }
  }
  for (const std::uint64_t role : roles) sums.signature += role;
  return sums;
}

}  // namespace

void add_sampled_kernels(Observations& seen) {
  std::vector<SampledRank> ranks;
  double overlap = 1;
  for (const Timeline& timeline : seen.timelines) ranks.push_back(sum_up(*timeline.rank));
  // Operations that add up to more than the run must have overlapped.
  for (const SampledRank& rank : ranks) overlap = std::max(overlap, std::ranges::max(rank.in_nccl));
  seen.witness =
      static_cast<Index>(std::ranges::max_element(ranks, {}, &SampledRank::arrivals) - ranks.begin());
  const Timeline& witness = seen.timelines[seen.witness];
  const Period run = witness.rank->process->traced.front();
  const Nanos start = run.start - witness.clock_offset, length = run.length() / Nanos{kParts};

  std::array<std::vector<Index>, kParts + 1> meetings;
  for (Index number = 0; number < ranks.size(); ++number) {
    Timeline& timeline = seen.timelines[number];
    timeline.share_unseen = ranks[number].in_unseen_receives;
    timeline.first = static_cast<Index>(seen.kernels.size());
    for (std::size_t part = 0; part <= kParts && ranks[number].arrivals >= kParts; ++part) {
      const Nanos end = start + length * static_cast<Nanos>(part);
      const double share = part == 0 ? 0 : ranks[number].in_nccl[part - 1] / overlap;
      meetings[part].push_back(static_cast<Index>(seen.kernels.size()));
      seen.kernels.push_back({.signature = ranks[number].signature,
                              .number = part,
                              .arrival = end - static_cast<Nanos>(share * static_cast<double>(length)),
                              .end = end,
                              .timeline = number,
                              .follows_hole = part == 0,
                              .is_sum = true});
    }
    timeline.last = static_cast<Index>(seen.kernels.size());
  }
  for (const std::vector<Index>& members : meetings) {
    Nanos last = -kForever;
    for (const Index member : members) last = std::max(last, seen.kernels[member].arrival);
    const Index meeting = seen.add_meeting(members);
    for (const Index member : members) {
      seen.kernels[member].wait = static_cast<float>(last - seen.kernels[member].arrival);
      seen.kernels[member].meeting = meeting;
    }
  }
}

}  // namespace ringside::analysis
