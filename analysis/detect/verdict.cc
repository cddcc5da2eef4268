#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/read/python_text.h"

namespace ringside::analysis {
namespace {

void note_gaps_in_data(const Job& job, Verdict& verdict) {
  doubt::DroppedEvents dropped{
      job.numbers_of_ranks([](const Rank& rank) { return rank.process->dropped > 0; })};
  for (const Process& process : job.processes) dropped.events += process.dropped;
  const doubt::CutShort cut_short{job.numbers_of_ranks([](const Rank& rank) {
    return std::ranges::all_of(rank.process->captures,
                               [](const auto& one) { return one.reason == "cut_short"; });
  })};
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

const NamedRank* Finding::far_end() const {
  if (const auto* crash = as<Crash>(); crash && crash->peer) return &*crash->peer;
  if (const auto* hang = as<Hang>(); hang && hang->link) return &hang->link->receiver;
  const auto* link = as<SlowLink>();
  return link && link->scope == SlowLink::Scope::kLink ? &link->receiver : nullptr;
}

bool OtherStack::is_saving() const {
  return !own.written_file.empty() || std::ranges::any_of(own.frames, is_frame_of_saving);
}

void Verdict::add(Finding finding) { findings.push_back(std::move(finding)); }
void Verdict::add(Doubt doubt) { doubts.push_back(std::move(doubt)); }

Verdict judge(const Job& job) {
  Verdict verdict;
  if (job.comms.empty()) {
    find_hang_at_start(job, verdict);
    find_crash(job, verdict);
    if (verdict.findings.empty() && verdict.doubts.empty())
      verdict.add(doubt::NoCommunicator{job.processes.size()});
    return verdict;
  }
  // A mismatch can explain a hang.
  for (const auto find : {find_mismatches, find_hang, find_crash, find_slowness, note_gaps_in_data})
    find(job, verdict);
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
