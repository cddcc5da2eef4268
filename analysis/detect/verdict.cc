#include <algorithm>

#include "analysis/detect/detectors.h"

namespace ringside::analysis {
namespace {

// Samples of a link's two ends are of different steps, so a late sender can make both look slow.
void doubt_sampled_links_of_late_senders(const Job& job, Verdict& verdict) {
  if (!job.is_sampled()) return;
  std::map<int, double> cost_of_lateness;
  for (const Finding& finding : verdict.findings)
    if (finding.as<LateRank>()) cost_of_lateness[finding.rank.number] = finding.cost_share;
  for (Finding& finding : std::exchange(verdict.findings, {})) {
    if (finding.as<SlowLink>() && finding.cost_share < cost_of_lateness[finding.rank.number]) {
      verdict.add(doubt::LinkOfLateSender{finding.rank.number});
    } else {
      verdict.add(std::move(finding));
    }
  }
}

// Ranks that cannot be told apart are on several hosts if NVLink joins those.
void name_no_host_of_a_domain(const Job& job, Verdict& verdict) {
  for (Finding& finding : verdict.findings) {
    const auto is_suspect_elsewhere = [&](const Rank& rank) {
      return rank.process->identity().host != finding.rank.host &&
             std::ranges::count(finding.suspects, rank.number) > 0;
    };
    if ((finding.as<LateRank>() || finding.as<Stall>()) &&
        std::ranges::any_of(job.ranks, is_suspect_elsewhere))
      finding.rank = {};
  }
}

void note_gaps_in_data(const Job& job, Verdict& verdict) {
  doubt::DroppedEvents dropped{};
  doubt::CutShort cut_short;
  for (const Process& process : job.processes) dropped.events += process.dropped;
  for (const Rank& rank : job.ranks) {
    const auto is_cut_short = [](const CaptureHeader& capture) { return capture.reason == "cut_short"; };
    if (rank.process->dropped > 0) dropped.ranks.push_back(rank.number);
    if (std::ranges::all_of(rank.process->captures, is_cut_short)) cut_short.ranks.push_back(rank.number);
  }
  if (const std::vector<int> missing = job.missing_ranks(); !missing.empty())
    verdict.add(doubt::MissingFiles{missing});
  if (!cut_short.ranks.empty()) verdict.add(cut_short);
  if (!dropped.ranks.empty()) verdict.add(dropped);
}

}  // namespace

std::vector<std::string> Finding::kinds() {
  return []<typename... Details>(const std::variant<Details...>*) {
    return std::vector{std::string(Details::kKind)...};
  }(static_cast<const decltype(details)*>(nullptr));
}

void Verdict::add(Finding finding) { findings.push_back(std::move(finding)); }
void Verdict::add(Doubt doubt) { doubts.push_back(std::move(doubt)); }

Verdict judge(const Job& job) {
  Verdict verdict;
  if (job.comms.empty()) {
    verdict.add(doubt::NoCommunicator{job.processes.size()});
    return verdict;
  }
  // In this order: a mismatch can explain a hang, and a slow link, a heavy stage or a stall a late rank.
  for (const auto detector : {find_mismatches, find_hang}) detector(job, verdict);
  const Timing timing(job);
  for (const auto detector :
       {find_slow_links, find_imbalance, find_stalls, find_late_ranks, find_moving_straggler,
        find_late_caller, find_starved_rank, doubt_slowdown, doubt_lateness})
    detector(job, timing, verdict);
  for (const auto detector : {doubt_sampled_links_of_late_senders, doubt_receivers_of_slower_links,
                              name_no_host_of_a_domain, note_gaps_in_data})
    detector(job, verdict);
  std::ranges::stable_sort(verdict.findings, std::greater(), &Finding::cost_share);
  return verdict;
}

NamedRank named(const Rank& rank) {
  const CaptureHeader& process = rank.process->identity();
  return {rank.number, true, process.host, process.pid};
}

NamedComm named(const Comm& comm) { return {comm.hash, comm.members.front()->name}; }

NamedOp named(const Op& op, const Job& job) {
  return {std::string(job.names[op.shape->function]), op.seq(), op.replay()};
}

}  // namespace ringside::analysis
