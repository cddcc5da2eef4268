#include <algorithm>
#include <map>

#include "analysis/detect/detectors.h"
#include "analysis/detect/hidden_ranks.h"
#include "analysis/detect/late_caller.h"
#include "analysis/detect/stragglers.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/lateness.h"

namespace ringside::analysis {
namespace {

// How a rank is late, in the function that shows it best.
struct LatenessPattern {
  Name function{};
  std::size_t late_ops = 0, ops = 0;
  double typical = 0;
  double by_host = 0, by_gpu = 0;  // nanoseconds of lateness
};

// The GPU was late if the call lay in its queue for longer than on other ranks, or if it had the call
// before the previous operation ended, and was not starved of work.
bool gpu_was_late(const Lateness& lateness, const std::vector<Period>& in_nccl) {
  const Op& op = *lateness.rank_op.op;
  const double enough = lateness.late * threshold::kGpuPartOfLateness;
  if (lateness.extra_queue >= enough) return true;
  const auto current = std::ranges::lower_bound(in_nccl, op.arrival, {}, &Period::end);
  if (current == in_nccl.begin() || current == in_nccl.end() || current->start < op.arrival) return false;
  const Nanos previous_end = std::prev(current)->end;
  return op.call < previous_end && static_cast<double>(op.arrival - previous_end) >= enough;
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
    if (gpu_was_late(one, straggler.in_nccl)) {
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

// The one of a node's ranks whose late calls account for the node's lateness, if there is one.
const Rank* late_caller_among(const std::vector<const Rank*>& ranks, double cost_ns) {
  if (ranks.size() < 2 || ranks.front()->process->is_sampled()) return nullptr;  // a sample has no call
  std::vector<std::pair<double, const Rank*>> latest;
  latest.reserve(ranks.size());
  for (const Rank* rank : ranks) latest.emplace_back(time_late_to_call(*rank), rank);
  std::ranges::sort(latest, std::greater());
  const bool stands_out = latest[0].first - latest[1].first >= cost_ns * threshold::kCallsExplainFrom;
  return stands_out ? latest[0].second : nullptr;
}

// Without GPU timing, a rank seems to have left an operation once its own network work is done, though its
// GPU may still wait for a slow link elsewhere in the communicator.
bool may_wait_for_link(const Straggler& straggler, const Finding& finding, const Job& job) {
  const SlowLink* link = finding.as<SlowLink>();
  if (!link || finding.cost_share < straggler.cost() * threshold::kLinkExcusesFrom) return false;
  if (finding.rank.number == straggler.rank->number) return false;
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
                              .victims = std::move(victims)}};
}

void narrow_down(Finding& finding, const std::vector<const Rank*>& hidden) {
  auto& late = std::get<LateRank>(finding.details);
  finding.suspects.clear();
  if (const Rank* caller = late_caller_among(hidden, finding.cost_ns)) {
    finding.rank = named(*caller);
    finding.suspects = {caller->number};
    late.part = LateRank::Part::kCall;
  } else {
    for (const Rank* rank : hidden) finding.suspects.push_back(rank->number);
    std::ranges::sort(finding.suspects);
  }
  std::erase_if(late.victims,
                [&](int victim) { return std::ranges::count(hidden, victim, &Rank::number) > 0; });
}

// Each cause's arrivals in the communicator where it is worst, from one pass over each such communicator.
std::map<const CommMember*, std::vector<Lateness>> arrivals_of(const std::vector<const Straggler*>& causes) {
  std::map<const CommMember*, std::vector<Lateness>> arrivals;
  std::set<const Comm*> comms;
  for (const Straggler* cause : causes) {
    arrivals.try_emplace(cause->late_in.front());
    comms.insert(cause->late_in.front()->communicator);
  }
  for (const Comm* comm : comms) {
    for_each_lateness(*comm, [&](const Lateness& lateness) {
      if (const auto wanted = arrivals.find(lateness.rank_op.member); wanted != arrivals.end())
        wanted->second.push_back(lateness);
    });
  }
  return arrivals;
}

// In a trace a receive arrives with the sends of its group, which samples rarely hold too.
bool waits_unseen_in_samples(const Rank& rank) {
  double waited = 0;
  for (const CommMember* member : rank.members)
    for (const Op& op : member->ops)
      if (op.shape->function == Name::kRecv && !op.shape->arrival_known)
        waited += static_cast<double>(op.blocked) * op.shape->weight;
  return waited > threshold::kLeastCost * time_within(rank.process->traced, {0, kForever});
}

// For a job with no finding.
void note_near_misses(const Stragglers& stragglers, const ByRank& excused, Verdict& verdict) {
  doubt::WithinSamplingError by_chance;
  doubt::UnseenArrivals unsure;
  for (const Straggler& straggler : stragglers.late) {
    if (!excused.contains(straggler.rank)) continue;
    if (straggler.may_be_chance) {
      if (straggler.proven_cost >= threshold::kLeastCost) by_chance.ranks.push_back(straggler.rank->number);
    } else if (straggler.proven_cost >= threshold::kLeastNoticed) {
      verdict.add(doubt::SmallLateness{named(*straggler.rank), straggler.proven_cost});
    } else if (straggler.unsure_share >= threshold::kLeastNoticed) {
      unsure.ranks.push_back(straggler.rank->number);
    }
  }
  if (!by_chance.ranks.empty()) verdict.add(by_chance);
  if (!unsure.ranks.empty()) verdict.add(unsure);
  if (const auto& [member, late, share] = stragglers.worst_single_delay;
      share >= threshold::kNotableSingleDelay)
    verdict.add(doubt::SingleDelay{named(*member->owner), late});
}

void note_doubts(const Job& job, const Stragglers& stragglers, const ByRank& excused, Verdict& verdict) {
  const bool found_nothing = verdict.findings.empty();
  if (found_nothing && job.is_sampled() && std::ranges::any_of(job.ranks, waits_unseen_in_samples)) {
    verdict.add(doubt::SampledReceives{});
  } else if (!stragglers.untimed.empty()) {
    verdict.add(doubt::TooFewArrivals{stragglers.untimed});
  }
  if (found_nothing) note_near_misses(stragglers, excused, verdict);
}

}  // namespace

void find_late_ranks(const Job& job, Verdict& verdict) {
  const Stragglers stragglers = find_stragglers(job);
  std::vector<const Straggler*> causes;
  ByRank excused;
  for (const Straggler& straggler : stragglers.late) {
    const auto explains_it = [&](const Finding& finding) {
      return may_wait_for_link(straggler, finding, job);
    };
    if (straggler.proven_cost < threshold::kLeastCost || straggler.may_be_chance ||
        std::ranges::any_of(verdict.findings, explains_it)) {
      excused[straggler.rank] = &straggler;
    } else {
      causes.push_back(&straggler);
    }
  }
  std::ranges::stable_sort(causes, std::greater(), &Straggler::cost);

  auto arrivals = arrivals_of(causes);
  std::set<const Rank*> among_suspects;
  for (const Straggler* cause : causes) {
    if (among_suspects.contains(cause->rank)) continue;
    const LatenessPattern pattern = pattern_of(std::move(arrivals[cause->late_in.front()]), *cause);
    const std::vector<const Rank*> hidden = hidden_with(*cause->rank);
    among_suspects.insert(hidden.begin(), hidden.end());
    Finding finding = finding_for(*cause, pattern, victims_of(*cause, excused), job);
    narrow_down(finding, hidden);
    verdict.add(std::move(finding));
  }
  note_doubts(job, stragglers, excused, verdict);
}

}  // namespace ringside::analysis
