#include "analysis/observe/sampled_work.h"

#include <algorithm>
#include <cmath>

#include "analysis/observe/lateness.h"

namespace ringside::analysis {
namespace {

// Standard errors: one more than the luckiest rank is expected to have.
double deviations_among(std::size_t ranks) {
  return 1 + std::sqrt(2 * std::log(static_cast<double>(std::max<std::size_t>(ranks, 8))));
}

// Its lateness without the two worst samples, which may be hiccups. Chance makes a rank early as often as
// late.
double lasting_lateness(std::vector<double> lates, double deviations) {
  if (lates.size() < kLeastSampledArrivals) return 0;
  std::ranges::sort(lates);
  double sum = 0, early_squares = 0;
  for (const double late : std::span(lates).first(lates.size() - 2)) {
    sum += late;
    early_squares += std::pow(std::min(late, 0.0), 2);
  }
  return sum > deviations * std::sqrt(2 * early_squares) ? sum : 0;
}

// The time that a rank spends less than its like.
struct Shortfall {
  double share = 0, variance = 0;

  void add(double more, double more_variance) { *this = {share + more, variance + more_variance}; }
};

struct Shortfalls {
  Shortfall where_late, elsewhere;
  bool shows_lateness = false;  // if it has any

  // A rank has more work only as far as it is then late.
  double share() const {
    return where_late.share + (shows_lateness ? std::min(elsewhere.share, 0.0) : elsewhere.share);
  }
  double error() const { return std::sqrt(where_late.variance + elsewhere.variance); }
  bool waits_longer() const { return elsewhere.share < -2 * std::sqrt(elsewhere.variance); }
};

void compare_in(std::uint64_t key, std::span<const Index> like, const std::vector<SampledRank>& ranks,
                std::vector<Shortfalls>& all) {
  const SampledTime none;
  const std::vector<const SampledTime*> times = transformed(like, [&](Index rank) {
    return ranks[rank].in_nccl.contains(key) ? &ranks[rank].in_nccl.at(key) : &none;
  });
  const Peers shares(transformed(times, &SampledTime::share)),
      variances(transformed(times, &SampledTime::variance));
  const double deviations = deviations_among(ranks.size());
  for (std::size_t at = 0; at < like.size(); ++at) {
    const SampledTime& own = *times[at];
    const double less = shares.typical_beside(own.share) - own.share,
                 of_peer = variances.typical_beside(own.variance);
    all[like[at]].shows_lateness |= own.lates.size() >= kLeastSampledArrivals;
    if (less > 0 && lasting_lateness(own.lates, deviations) > less / 4) {
      // Only the size of its lateness is in doubt, and by a factor.
      const double least = less * std::exp(-deviations * std::sqrt(own.variance + of_peer) / less);
      all[like[at]].where_late.add(less, std::pow((less - least) / deviations, 2));
    } else {
      // A median has about 1.5 times the variance of a mean.
      all[like[at]].elsewhere.add(
          less, own.variance + of_peer * std::min(1.5 / static_cast<double>(like.size() - 1), 1.0));
    }
  }
}

}  // namespace

std::vector<ExtraWork> extra_work_of(const std::vector<SampledRank>& ranks) {
  std::map<std::uint64_t, std::vector<Index>> roles;
  for (Index rank = 0; rank < ranks.size(); ++rank)
    if (ranks[rank].is_seen()) roles[ranks[rank].signature].push_back(rank);
  std::vector<Shortfalls> all(ranks.size());
  for (const auto& [signature, like] : roles) {
    if (like.size() < 2) continue;
    std::set<std::uint64_t> keys;
    for (const Index rank : like)
      for (const auto& [key, time] : ranks[rank].in_nccl) keys.insert(key);
    for (const std::uint64_t key : keys) compare_in(key, like, ranks, all);
  }
  const double deviations = deviations_among(ranks.size());
  const auto stands_out = [deviations](const Shortfalls& one) {
    return one.share() > deviations * one.error();
  };
  // One that waits longer elsewhere may pass on the lateness of one that does not.
  const bool has_cause =
      std::ranges::any_of(all, [&](const Shortfalls& one) { return stands_out(one) && !one.waits_longer(); });
  return transformed(all, [&](const Shortfalls& one) {
    const bool counts = stands_out(one) && !(has_cause && one.waits_longer());
    return ExtraWork{counts ? one.share() : 0, deviations * one.error()};
  });
}

}  // namespace ringside::analysis
