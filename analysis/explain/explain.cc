#include "analysis/explain/explain.h"

#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/explain/inquiry.h"
#include "analysis/explain/thresholds.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMostRanksCompared = 64, kMostReasonsOfKind = 3;

void keep_some(std::vector<const Rank*>& ranks) {
  if (ranks.size() <= kMostRanksCompared) return;
  for (std::size_t index = 0; index < kMostRanksCompared; ++index)
    ranks[index] = ranks[index * ranks.size() / kMostRanksCompared];
  ranks.resize(kMostRanksCompared);
}

std::set<int> ranks_under_suspicion(const Finding& finding) {
  std::set<int> numbers(finding.suspects.begin(), finding.suspects.end());
  if (const auto* hang = finding.as<Hang>(); hang && hang->link) numbers.insert(hang->link->receiver.number);
  return numbers;
}

const Rank& rank_numbered(int number, const Job& job) {
  return *std::ranges::find(job.ranks, number, &Rank::number);
}

void narrow_down_by_gpu(const Job& job, Finding& finding) {
  auto* late = std::get_if<LateRank>(&finding.details);
  const auto* hang = finding.as<Hang>();
  const bool is_of_node = (late && !late->are_all_late) || finding.as<Stall>() ||
                          (hang && hang->cause == Hang::Cause::kNodeStuck);
  if (!is_of_node || finding.suspects.size() < 2 || finding.because.empty()) return;
  const Reason& first = finding.because.front();
  const auto is_of_another_gpu = [&first](const Reason& other) {
    return other.kind == ProbeKind::kGpu && other.rank != first.rank;
  };
  if (first.kind != ProbeKind::kGpu || std::ranges::any_of(finding.because, is_of_another_gpu)) return;
  finding.rank = named(rank_numbered(first.rank, job));
  finding.suspects = {first.rank};
  if (late) late->part = LateRank::Part::kGpu;
}

// A proxy with no core moves its messages late, at both ends of its rank's links.
std::optional<Finding> as_starved_rank(const Finding& finding, const Job& job) {
  const auto* link = finding.as<SlowLink>();
  const auto starves = [](const Reason& reason) {
    const auto* difference = std::get_if<Difference>(&reason.details);
    return reason.kind == ProbeKind::kCpu && reason.explains >= threshold::kSettlesFromPart && difference &&
           difference->name != kCallingThreads;
  };
  const auto reason = std::ranges::find_if(finding.because, starves);
  if (!link || reason == finding.because.end()) return std::nullopt;
  return Finding{.rank = named(rank_numbered(reason->rank, job)),
                 .comm = finding.comm,
                 .suspects = {reason->rank},
                 .cost_share = finding.cost_share,
                 .cost_ns = finding.cost_ns,
                 .cost = finding.cost,
                 .period = finding.period,
                 .details = LateRank{.part = LateRank::Part::kStarved}};
}

}  // namespace

// Those that it meets where it is late do the same work, as other stages of a pipeline do not.
Inquiry::Inquiry(const Job& of_job, const Finding& of_finding) : job(of_job), finding(of_finding) {
  const std::set<int> numbers = ranks_under_suspicion(finding);
  if (const Comm* comm = job.comm(finding.comm.hash))
    for (const CommMember* member : comm->members)
      if (!numbers.contains(member->owner->number)) peers.push_back(member->owner);
  const bool has_own_peers = !peers.empty();
  for (const Rank& rank : job.ranks) {
    if (numbers.contains(rank.number)) {
      suspects.push_back(&rank);
    } else if (!has_own_peers) {
      peers.push_back(&rank);
    }
  }
  keep_some(suspects);
  keep_some(peers);
  constexpr double kEpisodeRatio = 1.25;
  lateness = finding.cost.episode_share;
  is_episode = lateness > kEpisodeRatio * finding.cost_share;
  if (finding.as<Stall>() && !suspects.empty())
    lateness =
        finding.cost_ns / std::max(time_within(suspects.front()->process->watched, finding.period), 1.0);
}

double strength_of_time(Measure measure, double explains, double own, double usual) {
  return measure == Measure::kRange ? explains * (2 - usual / own) / 4 : explains;
}

void add_reason(Reason reason, Finding& finding) {
  std::vector<Reason>& because = finding.because;
  const auto place = std::ranges::upper_bound(because, reason.strength, std::greater(), &Reason::strength);
  because.insert(place, std::move(reason));
}

void explain(const Job& job, Finding& finding) {
  const Inquiry inquiry(job, finding);
  Evidence evidence;
  for (const auto compare : {compare_measures, compare_pauses, compare_endings, compare_stacks,
                             compare_transports, compare_environments})
    compare(inquiry, evidence);
  finding.because.clear();
  for (Reason& reason : evidence.reasons) add_reason(std::move(reason), finding);
  finding.checked = evidence.checked;
  finding.unrecorded = evidence.unrecorded;
  if (std::ranges::any_of(finding.because,
                          [](const Reason& one) { return one.explains >= threshold::kSettlesFromPart; }))
    std::erase_if(finding.because, [](const Reason& one) { return one.kind == ProbeKind::kRetransmits; });
  narrow_down_by_gpu(job, finding);
  std::map<ProbeKind, std::size_t> counts;
  for (Reason& reason : std::exchange(finding.because, {}))
    if (++counts[reason.kind] <= kMostReasonsOfKind) finding.because.push_back(std::move(reason));
}

void explain(const Job& job, Verdict& verdict) {
  std::set<int> starved_ranks;
  for (Finding& finding : std::exchange(verdict.findings, {})) {
    explain(job, finding);
    if (std::optional<Finding> starved = as_starved_rank(finding, job)) {
      if (!starved_ranks.insert(starved->rank.number).second) continue;  // its links in and out show the same
      explain(job, finding = std::move(*starved));
    }
    verdict.add(std::move(finding));
  }
}

Verdict explained_verdict(const Job& job) {
  Verdict verdict = judge(job);
  explain(job, verdict);
  return verdict;
}

}  // namespace ringside::analysis
