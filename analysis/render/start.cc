#include "analysis/render/start.h"

namespace ringside::analysis {
namespace {

std::pair<std::string_view, std::string_view> stage_text(StartStage stage) {
  switch (stage) {
    case StartStage::kLaunched: return {"launched", "Has not loaded NCCL"};
    case StartStage::kLoadedNccl: return {"loaded_nccl", "Has loaded NCCL, and connected to nothing"};
    case StartStage::kRendezvous: return {"rendezvous", "At PyTorch's rendezvous"};
    case StartStage::kBootstrap: break;
  }
  return {"bootstrap", "In NCCL's bootstrap"};
}

}  // namespace

Wording wording_of_start(const Finding& finding, const Hang& hang, const CauseText& cause) {
  constexpr std::size_t kLinesShown = 16;
  const std::string who = hang.cause == Hang::Cause::kConnecting
                              ? fmt::format("{} {}", list_of("rank", hang.waiting), cause.predicate)
                          : hang.cause == Hang::Cause::kMissing
                              ? "no process is seen for " + list_of("rank", finding.suspects)
                              : fmt::format("{} {}", rank_text(finding.rank), cause.predicate);
  Wording wording{
      .summary = fmt::format("{}, so the job has not started for {}", who, span_text(finding.cost_ns)),
      .check_next = std::string(hang.cause == Hang::Cause::kMissing
                                    ? "that those ranks were launched, and that their hosts were asked."
                                    : cause.check_next),
      .fields = {{"cause", cause.name},
                 {"function", ""},
                 {"seq", 0},
                 {"waits", Json::array()},
                 {"settings", Json::array()}}};
  if (finding.suspects.size() > 1 && hang.cause == Hang::Cause::kNeverStarted)
    wording.evidence.push_back(
        fmt::format("The same holds for each of {}.", list_of("rank", finding.suspects)));
  if (!hang.silent_hosts.empty())
    wording.summary += ", and no answer comes from " + list_of_hosts(hang.silent_hosts);
  for (const auto& [ranks, stage, address] : hang.starts) {
    const auto [name, text] = stage_text(stage);
    if (wording.fields["starts"].size() < kLinesShown)
      wording.evidence.push_back(
          fmt::format("{}{}{}: {}.", text, address.empty() ? "" : ", on ", address, list_of("rank", ranks)));
    wording.fields["starts"].push_back({{"ranks", ranks}, {"stage", name}, {"address", address}});
  }
  for (const auto& [ranks, name, value] : hang.settings) {
    if (wording.fields["settings"].size() < kLinesShown)
      wording.evidence.push_back(
          fmt::format("{} is {} on {}.", name, setting_text(value), list_of("rank", ranks)));
    wording.fields["settings"].push_back({{"ranks", ranks}, {"name", name}, {"value", value}});
  }
  return wording;
}

}  // namespace ringside::analysis
