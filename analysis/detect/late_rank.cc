#include <algorithm>
#include <map>

#include "analysis/detect/detectors.h"
#include "analysis/detect/episodes.h"
#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/stragglers.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

// How a rank is late, in the function that shows it best.
struct LatenessPattern {
  Name function{};
  std::size_t late_ops = 0, ops = 0;
  double typical = 0;
  double by_host = 0, by_gpu = 0;  // nanoseconds of lateness
};

// The arrivals at which the GPU was late: the call lay in its queue for longer than on other ranks, or it had
// the call before the previous operation ended, and was not starved of work. But a host that calls late sets
// back all that it then queues.
std::set<const Op*> late_by_gpu(std::vector<Lateness> arrivals, const std::vector<Period>& in_nccl) {
  std::ranges::sort(arrivals, {}, [](const Lateness& one) { return one.rank_op.op->call; });
  std::set<const Op*> by_gpu;
  double set_back_by_host = 0;
  for (const Lateness& lateness : arrivals) {
    const Op& op = *lateness.rank_op.op;
    const double enough = lateness.late * threshold::kGpuPartOfLateness;
    const auto current = std::ranges::lower_bound(in_nccl, op.arrival, {}, &Period::end);
    const bool has_previous =
        current != in_nccl.begin() && current != in_nccl.end() && current->start >= op.arrival;
    const Nanos previous_end = has_previous ? std::prev(current)->end : 0;
    if (has_previous && op.call >= previous_end)
      set_back_by_host = lateness.late - std::max(lateness.extra_queue, 0.0F);
    const bool had_it_queued =
        op.call < previous_end && static_cast<double>(op.arrival - previous_end) >= enough;
    if (lateness.extra_queue >= enough || (had_it_queued && set_back_by_host < enough)) by_gpu.insert(&op);
  }
  return by_gpu;
}

// The one with the most lateness. One that holds up all ranks comes before others, if its lateness is
// notable.
Name function_that_shows_most(const std::map<Name, double>& lateness, double weight, double span) {
  const auto is_notable_for_all_then_total = [&](const std::pair<const Name, double>& entry) {
    const auto& [function, total] = entry;
    return std::pair(involves_all(function) && total * weight >= threshold::kLeastNoticed * span, total);
  };
  return std::ranges::max_element(lateness, {}, is_notable_for_all_then_total)->first;
}

// The least of the arrivals that make up the worse half of the lateness. They are given worst first.
double typical_late_arrival(const std::vector<Lateness>& arrivals, double total) {
  double sum = 0;
  for (const Lateness& arrival : arrivals) {
    sum += arrival.late;
    if (sum >= total / 2) return arrival.late;
  }
  return arrivals.back().late;
}

LatenessPattern pattern_of(std::vector<Lateness> arrivals, const Straggler& straggler) {
  const std::set<const Op*> by_gpu = late_by_gpu(arrivals, straggler.in_nccl);
  std::map<Name, double> totals;
  for (const Lateness& one : arrivals) totals[one.rank_op.op->shape->function] += one.late;
  LatenessPattern pattern{
      function_that_shows_most(totals, arrivals.front().rank_op.op->shape->weight, straggler.span)};
  std::erase_if(arrivals,
                [&](const Lateness& one) { return one.rank_op.op->shape->function != pattern.function; });
  std::ranges::sort(arrivals, std::greater(), &Lateness::late);
  const double least_late =
      typical_late_arrival(arrivals, totals[pattern.function]) * threshold::kLateFromPartOfTypical;
  for (const Lateness& one : arrivals) {
    if (pattern.late_ops > 0 && one.late < least_late) break;
    ++pattern.late_ops;
    if (one.rank_op.op->shape->flags & flag::kGraph) continue;  // a replay has no call of its own
    if (by_gpu.contains(one.rank_op.op)) {
      pattern.by_gpu += one.late;
    } else {
      pattern.by_host += one.late;
    }
  }
  pattern.ops = arrivals.size();
  pattern.typical = arrivals[pattern.late_ops / 2].late;
  return pattern;
}

using ByRank = std::map<const Rank*, const Straggler*>;

// Those that are late where they met the cause, or where they met such a victim.
std::vector<int> victims_of(const Straggler& cause, ByRank excused) {
  std::vector<int> victims;
  std::set<const Comm*> visited;
  for (std::vector<const CommMember*> members = cause.late_in; !members.empty();) {
    const Comm* comm = members.back()->communicator;
    members.pop_back();
    if (!visited.insert(comm).second) continue;
    for (const CommMember* member : comm->members) {
      const auto victim = excused.extract(member->owner);
      if (!victim) continue;
      victims.push_back(member->owner->number);
      members.insert(members.end(), victim.mapped()->late_in.begin(), victim.mapped()->late_in.end());
    }
  }
  std::ranges::sort(victims);
  return victims;
}

bool is_on_host_of(const CommMember& member, const Rank& rank) {
  return member.host() == rank.process->identity().host;
}

// Without GPU timing, a rank seems to have left an operation once its own network work is done, though its
// GPU may still wait for a slow link elsewhere in the communicator.
bool may_wait_for_link(const Straggler& straggler, const Finding& finding, const Job& job) {
  const SlowLink* link = finding.as<SlowLink>();
  if (!link || link->excess_share < straggler.cost() * threshold::kLinkExcusesFrom) return false;
  if (link->scope == SlowLink::Scope::kLink && finding.rank.number == straggler.rank->number) return false;
  // Its receiver ends last and so comes last to the next operation, which is rarely sampled too.
  if (link->from_samples && link->receiver == named(*straggler.rank)) return true;
  return std::ranges::any_of(job.comm(finding.comm.hash)->members, [&](const CommMember* member) {
    return is_on_host_of(*member, *straggler.rank) && !has_gpu_times(*member);
  });
}

LateRank::Part late_part(const Rank& rank, const LatenessPattern& pattern) {
  if (rank.process->is_sampled()) return LateRank::Part::kHiddenBySampling;
  if (pattern.by_gpu > pattern.by_host) return LateRank::Part::kGpu;
  if (pattern.by_host > 0) return LateRank::Part::kHost;
  return LateRank::Part::kHiddenByGraphs;
}

Finding finding_for(const Straggler& cause, const LatenessPattern& pattern, std::vector<int> victims,
                    const Job& job) {
  const auto outside_nccl = [&](double own_share) { return 1 - (1 - own_share) / cause.overlap(); };
  return {.rank = named(*cause.rank),
          .comm = named(*cause.late_in.front()->communicator),
          .suspects = {cause.rank->number},
          .cost_share = cause.cost(),
          .cost_ns = cause.cost() * cause.span,
          .details = LateRank{.function = std::string(job.names[pattern.function]),
                              .late_ops = pattern.late_ops,
                              .ops = pattern.ops,
                              .typical_late_ns = pattern.typical,
                              .outside_nccl_share = outside_nccl(cause.own_share),
                              .peers_outside_nccl_share = outside_nccl(cause.peers_own_share),
                              .part = late_part(*cause.rank, pattern),
                              .victims = std::move(victims),
                              .deviations = cause.deviations}};
}

std::vector<Lateness> arrivals_of(const MemberLateness& member, const IsInPart& is_in_part) {
  std::vector<Lateness> arrivals;
  member.for_each_op([&](const Lateness& one) {
    if (is_in_part(one.rank_op)) arrivals.push_back(one);
  });
  return arrivals;
}

// Whether an earlier finding leaves too little of its cost for one more.
bool is_explained_by(const Finding& finding, const Straggler& straggler, const Job& job) {
  if (finding.as<SlowLink>()) return may_wait_for_link(straggler, finding, job);
  const auto is_suspect = [&](const Rank* rank) {
    return std::ranges::count(finding.suspects, rank->number) > 0;
  };
  if (std::ranges::none_of(hidden_with(*straggler.rank), is_suspect)) return false;
  if (const auto* imbalance = finding.as<Imbalance>())
    return straggler.own_share - imbalance->outside_nccl_share < threshold::kLeastCost;
  return finding.as<LateRank>() ||
         (finding.as<Stall>() && straggler.cost() - finding.cost_ns / straggler.span < threshold::kLeastCost);
}

// Empty unless every rank of its host is among the causes.
std::vector<int> late_host_of(const Straggler& cause, const std::vector<const Straggler*>& causes,
                              const Job& job) {
  const std::string& host = cause.rank->process->identity().host;
  std::vector<int> late;
  for (const Straggler* other : causes)
    if (other->rank->process->identity().host == host) late.push_back(other->rank->number);
  const auto is_on_host = [&](const Rank& rank) { return rank.process->identity().host == host; };
  if (late.size() < 2 || std::ranges::count_if(job.ranks, is_on_host) != std::ssize(late)) return {};
  std::ranges::sort(late);
  return late;
}

// A node arrives with the last of its ranks, so it has the worst of their luck with the scheduler.
bool may_be_busy_host(const Finding& finding, const LateRank& late) {
  return finding.suspects.size() > 1 && late.part != LateRank::Part::kHiddenBySampling &&
         finding.cost_share < threshold::kLeastCostOfOneSibling &&
         late.typical_late_ns < threshold::kLeastPause;
}

void add_late_ranks(const Job& job, const JobLateness& lateness, const Stragglers& stragglers,
                    const IsInPart& is_in_part, double least_cost, Verdict& verdict) {
  const auto is_explained = [&](const Straggler& straggler) {
    return std::ranges::any_of(
        verdict.findings, [&](const Finding& finding) { return is_explained_by(finding, straggler, job); });
  };
  std::vector<const Straggler*> causes;
  ByRank excused;
  for (const Straggler& straggler : stragglers.late) {
    if (straggler.proven_cost < least_cost || straggler.may_be_chance || is_explained(straggler)) {
      excused[straggler.rank] = &straggler;
    } else {
      causes.push_back(&straggler);
    }
  }
  std::ranges::stable_sort(causes, std::greater(), &Straggler::cost);

  for (const Straggler* cause : causes) {
    if (is_explained(*cause)) continue;
    std::vector<Lateness> own = arrivals_of(lateness.at(cause->late_in.front()), is_in_part);
    Finding finding = finding_for(*cause, pattern_of(own, *cause), victims_of(*cause, excused), job);
    auto& late = std::get<LateRank>(finding.details);
    sort_by_time(own);
    finding.period = densest_lateness(own).period;
    late.episode_cost_share = std::clamp(
        finding.cost_ns / time_within(cause->rank->process->traced, finding.period), finding.cost_share, 1.0);

    const std::vector<const Rank*> hidden = hidden_with(*cause->rank);
    if (narrow_down(finding, hidden)) late.part = LateRank::Part::kCall;
    if (may_be_busy_host(finding, late)) continue;
    std::erase_if(late.victims,
                  [&](int victim) { return std::ranges::count(hidden, victim, &Rank::number) > 0; });
    if (std::vector<int> host = late_host_of(*cause, causes, job); host.size() > hidden.size()) {
      finding.suspects = std::move(host);
      late.is_whole_host = true;
    }
    verdict.add(std::move(finding));
  }
}

// Each is judged as if it were the whole run, and its cost then spread over the run.
void add_late_ranks_of_episodes(const Job& job, const Timing& timing, Verdict& verdict) {
  std::vector<Episode> episodes;
  for (const Rank& rank : job.ranks) {
    for (const CommMember* member : rank.members) {
      const std::vector<Lateness>& arrivals = timing.lateness.at(member).to_meetings;
      if (arrivals.empty() || !timing.stragglers.of(rank)) continue;
      if (const Episode episode = densest_lateness(arrivals);
          episode.may_count() && episode.operations <= arrivals.size() / 2)
        episodes.push_back(episode);
    }
  }
  for_each_distinct(episodes, job, [&](const PeriodFor& period_for) {
    const auto is_in_episode = [&](const RankOp& rank_op) {
      return period_for(*rank_op.member->owner).contains(rank_op.op->end());
    };
    const std::size_t before = verdict.findings.size();
    add_late_ranks(job, timing.lateness, find_stragglers(job, timing.lateness, is_in_episode), is_in_episode,
                   threshold::kLeastEpisodeCost, verdict);
    for (Finding& finding : std::span(verdict.findings).subspan(before)) {
      const auto rank = std::ranges::find(job.ranks, finding.rank.number, &Rank::number);
      const Straggler* in_run = timing.stragglers.of(*rank);
      const double span = in_run ? in_run->span : time_within(rank->process->traced, kAlways);
      finding.cost_share = std::min(finding.cost_ns / span, 1.0);
    }
  });
}

}  // namespace

void find_late_ranks(const Job& job, const Timing& timing, Verdict& verdict) {
  add_late_ranks(job, timing.lateness, timing.stragglers, is_in_run, threshold::kLeastCost, verdict);
  if (verdict.findings.empty() && !job.is_sampled()) add_late_ranks_of_episodes(job, timing, verdict);
}

}  // namespace ringside::analysis
