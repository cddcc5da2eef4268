// Samples are too far apart to show what followed what, but they do show each rank's total time in NCCL. The
// run becomes a few equal steps, in each of which every rank works and then meets all the others. A rank has
// more work there only if the error of sampling cannot account for that.
#include <algorithm>
#include <array>

#include "analysis/observe/sampled_work.h"
#include "analysis/observe/sources.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kParts = 8;

}  // namespace

void add_sampled_kernels(Observations& seen) {
  const std::vector<SampledRank> ranks = sampled_ranks(seen);
  const std::vector<ExtraWork> extra = extra_work_of(ranks);
  // Operations that add up to more than the run must have overlapped.
  const double overlap =
      std::max(std::ranges::max(transformed(ranks, &SampledRank::after_known_arrivals)), 1.0);
  // Some ranks show more of their time in NCCL than others.
  const double usual = std::min(std::ranges::max(transformed(ranks, &SampledRank::share_in_nccl)), overlap);

  seen.witness =
      static_cast<Index>(std::ranges::max_element(ranks, {}, &SampledRank::arrivals) - ranks.begin());
  const Timeline& witness = seen.timelines[seen.witness];
  const Period run = witness.rank->process->traced.front();
  const Nanos start = run.start - witness.clock_offset, length = run.length() / Nanos{kParts};

  std::array<std::vector<Index>, kParts + 1> meetings;
  for (Index number = 0; number < ranks.size(); ++number) {
    Timeline& timeline = seen.timelines[number];
    timeline.share_unseen = std::max(ranks[number].in_unseen_receives, extra[number].margin / overlap);
    timeline.ends_may_lag = !ranks[number].has_stamps;
    timeline.first = static_cast<Index>(seen.kernels.size());
    for (std::size_t part = 0; part <= kParts && ranks[number].is_seen(); ++part) {
      const Nanos end = start + length * static_cast<Nanos>(part);
      const double share = part == 0 ? 0 : std::max(usual - extra[number].share, 0.0) / overlap;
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
