#include "analysis/observe/sampled_ranks.h"

#include <algorithm>
#include <cmath>

#include "analysis/observe/lateness.h"
#include "common/base/mean.h"

namespace ringside::analysis {
namespace {

double span_of(const Rank& rank) { return std::max(time_within(rank.process->traced, kAlways), 1.0); }
double share_of(double nanoseconds, const RankOp& sample) {
  return nanoseconds * sample.op->shape->weight / span_of(*sample.member->owner);
}

// A pipeline's stages differ in the directions of their sends and receives. Where it has replicas,
// only the same stage is alike.
std::uint64_t role_in(const RankOp& sample, const Job& job) {
  const CommMember& member = *sample.member;
  const int size = member.communicator->size;
  const Shape& shape = *sample.op->shape;
  if (!shape.is_p2p()) return mixed(1, size);
  return mixed(mixed(mixed(mixed(1, size), static_cast<std::uint64_t>(shape.function)),
                     member.distance_to(shape.peer)),
               size < job.size ? member.rank : 0);
}

// Communicators of one size differ in how far apart their ranks are.
std::uint64_t key_of(const RankOp& sample, const Job& job) {
  const auto& members = sample.member->communicator->members;
  return mixed(mixed(role_in(sample, job), static_cast<std::uint64_t>(sample.op->shape->function)),
               members.back()->owner->number - members.front()->owner->number);
}

double count_of(const std::vector<RankOp>& samples) {
  double count = 0;
  for (const RankOp& sample : samples) count += sample.op->shape->weight;
  return count;
}

// How often the call comes in a step, or 1 if the samples are too few to cover each of those places.
std::size_t places_in_step(const std::vector<RankOp>& samples, double steps) {
  const std::size_t places = std::max(std::lround(count_of(samples) / steps), 1L);
  std::set<std::uint64_t> covered;
  for (const RankOp& sample : samples) covered.insert(sample.op->seq() % places);
  return covered.size() == places && samples.size() >= kLeastSampledArrivals + places ? places : 1;
}

// A wait depends on its place in the step: a stage's first receive waits for long, and its second does not.
// All places are equally common, so chance in how often each was sampled can be taken out.
void add_time(const std::vector<RankOp>& samples, std::size_t places, SampledTime& time) {
  std::map<std::uint64_t, std::vector<double>> by_place;
  for (const RankOp& sample : samples)
    by_place[sample.op->seq() % places].push_back(share_of(sample.op->blocked, sample));
  const double part = static_cast<double>(samples.size()) / static_cast<double>(places);
  double squares = 0, scale = 0;
  for (const auto& [place, shares] : by_place) {
    const double mean = mean_of(shares);
    time.share += part * mean;
    for (const double share : shares) squares += std::pow(samples.size() == 1 ? share : share - mean, 2);
    scale += part * part / static_cast<double>(shares.size());
  }
  time.variance += scale * squares / static_cast<double>(std::max<std::size_t>(samples.size() - places, 1));
}

SampledRank sum_up(const Rank& rank, const Job& job) {
  std::map<std::tuple<const CommMember*, Name, int>, std::vector<RankOp>> series;
  SampledRank sums;
  for (const CommMember* member : rank.members) {
    for (const Op& op : member->ops) {
      const Shape& shape = *op.shape;
      if (!shape.is_timed()) continue;
      const double share = share_of(
          op.blocked, series[{member, op.key().function, op.key().peer}].emplace_back(RankOp{member, &op}));
      if (shape.arrival_known) sums.after_known_arrivals += share;
      if (!shape.arrival_known && shape.function == Name::kRecv) sums.in_unseen_receives += share;
      sums.has_stamps |= shape.is_timed_by_gpu();
    }
  }
  double steps = HUGE_VAL;
  for (const auto& [key, samples] : series)
    if (samples.size() >= kLeastSampledArrivals) steps = std::min(steps, count_of(samples));
  std::set<std::uint64_t> roles;
  for (const auto& [key, samples] : series) {
    add_time(samples, places_in_step(samples, steps), sums.in_nccl[key_of(samples.front(), job)]);
    const auto known =
        std::ranges::count_if(samples, [](const RankOp& one) { return one.op->shape->arrival_known; });
    sums.arrivals += known;
    roles.insert(mixed(role_in(samples.front(), job), 2 * known > std::ssize(samples)));
  }
  for (const std::uint64_t role : roles) sums.signature += role;
  return sums;
}

}  // namespace

double SampledRank::share_in_nccl() const {
  double share = 0;
  for (const auto& [key, time] : in_nccl) share += time.share;
  return share;
}

std::vector<SampledRank> sampled_ranks(const Observations& seen) {
  const Job& job = *seen.job;
  std::vector<SampledRank> ranks =
      transformed(seen.timelines, [&](const Timeline& one) { return sum_up(*one.rank, job); });
  // Even a healthy pipeline is late in its sends, so those count only for a rank that has nothing else.
  std::set<const Rank*> with_collectives;
  for (const bool is_p2p : {false, true}) {
    for (const Comm& comm : job.comms) {
      for_each_lateness(comm, [&](const Lateness& one) {
        const Rank* rank = one.rank_op.member->owner;
        if (one.rank_op.op->shape->is_p2p() != is_p2p || (is_p2p && with_collectives.contains(rank))) return;
        if (!is_p2p) with_collectives.insert(rank);
        SampledTime& time = ranks[seen.timeline_of(*rank)].in_nccl[key_of(one.rank_op, job)];
        time.lates.push_back(share_of(one.late, one.rank_op));
      });
    }
  }
  return ranks;
}

}  // namespace ringside::analysis
