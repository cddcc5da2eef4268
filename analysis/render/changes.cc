#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string rate_text(double gbs) { return number_text(gbs) + " GB/s"; }

ChangeWording with_values(ChangeWording wording, const Change& change, std::string (*value_text)(double)) {
  const auto text = [&](std::optional<double> value) { return value ? value_text(*value) : "none"; };
  wording.text = fmt::format("{}: {} -> {}", wording.name, text(change.before), text(change.after));
  return wording;
}

ChangeWording change_wording(const Change& change, const Change::OfFinding& finding) {
  const std::string name =
      finding.rank < 0 ? std::string(finding.kind) : fmt::format("{} of rank {}", finding.kind, finding.rank);
  return {"findings", "cost_share", name, name + (change.after ? ": new" : ": gone")};
}

ChangeWording change_wording(const Change& change, const Change::OfStep& /*step*/) {
  return with_values({"steps", "mean_ns", "step time"}, change, span_text);
}

ChangeWording change_wording(const Change& change, const OperationRow& row) {
  const std::string name = fmt::format("{} of {} on {} ranks, p50", row.function, size_text(row), row.ranks);
  return with_values({"operations", "p50_ns", name}, change, span_text);
}

ChangeWording change_wording(const Change& change, const LinkRow& row) {
  const std::string name = fmt::format("link {} to {}, channel {}", row.sender, row.receiver, row.channel);
  return with_values({"links", "gbs", name}, change, rate_text);
}

ChangeWording change_wording(const Change& change, const WaitRow& row) {
  const std::string name = fmt::format("{} steps' wait for {}", direction_text(row.sends), text_of(row.wait));
  return with_values({"waits", "share", name}, change, percent_text);
}

ChangeWording change_wording(const Change& /*change*/, const OtherSetting& setting) {
  return {"environment", "value", setting.name,
          fmt::format("{}: {} -> {}", setting.name, setting_text(setting.usual), setting_text(setting.own))};
}

}  // namespace

ChangeWording wording_of(const Change& change) {
  return std::visit([&](const auto& subject) { return change_wording(change, subject); }, change.subject);
}

}  // namespace ringside::analysis
