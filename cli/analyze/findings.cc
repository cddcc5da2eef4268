#include "cli/analyze/findings.h"

#include "cli/phrases.h"

namespace ringside::cli {
namespace {

void note_gaps_in_data(const Job& job, Verdict& verdict) {
  std::vector<int> lossy, cut_short;
  std::uint64_t dropped = 0;
  for (const Process& process : job.processes) dropped += process.dropped;
  for (const Rank& rank : job.ranks) {
    if (rank.process->dropped > 0) lossy.push_back(rank.number);
    if (std::ranges::all_of(rank.process->captures,
                            [](const Capture* one) { return one->reason == "cut_short"; }))
      cut_short.push_back(rank.number);
  }
  if (const std::vector<int> missing = job.missing_ranks(); !missing.empty())
    verdict.cannot_tell.push_back(words("about ", list_of("rank", missing),
                                        ", because no file was given for ",
                                        missing.size() == 1 ? "it." : "them."));
  if (!cut_short.empty())
    verdict.cannot_tell.push_back(
        words("what was open on ", list_of("rank", cut_short),
              ", because a trace that is cut short does not show it. Add the dumps or maps."));
  if (!lossy.empty())
    verdict.cannot_tell.push_back(words("about every operation, because ", list_of("rank", lossy),
                                        " dropped ", count_of(dropped, "event"), "."));
}

// Samples of a link's two ends are of different steps, so a late sender can make both look slow.
void doubt_links_of_late_senders(Verdict& verdict) {
  std::map<int, double> late;
  for (const Finding& finding : verdict.findings)
    if (finding.kind == Finding::kLateRank) late[finding.rank] = finding.cost_share;
  std::erase_if(verdict.findings, [&](const Finding& link) {
    if (link.kind != Finding::kSlowLink || link.cost_share >= late[link.rank]) return false;
    verdict.cannot_tell.push_back(words("whether a link from rank ", link.rank,
                                        " is slow too, because samples cannot tell that from its lateness."));
    return true;
  });
}

}  // namespace

Verdict judge(const Job& job) {
  Verdict verdict;
  if (job.comms.empty()) {
    verdict.cannot_tell.push_back(words("anything of ranks, because NCCL reported no communicator to ",
                                        job.processes.size(), " of the processes."));
    return verdict;
  }
  if (!job.is_sampled()) {  // these two go by what is absent
    find_mismatches(job, verdict);
    find_hang(job, verdict);
  }
  find_slow_links(job, verdict);
  find_late_ranks(job, verdict);
  if (job.is_sampled()) doubt_links_of_late_senders(verdict);
  note_gaps_in_data(job, verdict);
  std::ranges::stable_sort(verdict.findings, std::greater(), &Finding::cost_share);
  return verdict;
}

Finding blame(Finding::Kind kind, const Rank& rank, const Comm* comm) {
  return {kind, rank.number, rank.process, comm, {rank.number}};
}

std::string rank_text(const Rank& rank) {
  return words("rank ", rank.number, " on host ", rank.process->identity().host);
}

std::string op_text(const Op& op) {
  const std::uint64_t replay = op.number - op_number(op.seq(), 0);
  return words(text_of(op.shape->function), " #", op.seq(), replay ? words(".", replay) : "");
}

}  // namespace ringside::cli
