#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kStopsListed = 5;

std::string stop_text(const Stall::Stop& stop) {
  return fmt::format("At {} it stops for {}, before {}{}.", moment_text(stop.period.start),
                     span_text(static_cast<double>(stop.period.end - stop.period.start)),
                     op_text(stop.before),
                     stop.training_step ? fmt::format(" in step {}", *stop.training_step) : "");
}

}  // namespace

Wording wording_of(const Finding& finding, const Stall& stall) {
  Wording wording;
  wording.summary = fmt::format(
      "{} stops {}{}, which costs {} of the run", suspects_text(finding),
      stall.count() == 1 ? "once, for " + span_text(finding.cost_ns)
                         : fmt::format("{} times, for {} in all", stall.count(), span_text(finding.cost_ns)),
      stall.recurs_with_steps ? ", at the same point of its program" : "", percent_text(finding.cost_share));
  Json stops = Json::array();
  for (const Stall::Stop& stop : stall.stops) {
    if (stops.size() < kStopsListed) wording.evidence.push_back(stop_text(stop));
    stops.push_back({{"from_unix_ns", stop.period.start},
                     {"to_unix_ns", stop.period.end},
                     {"training_step", stop.training_step ? Json(*stop.training_step) : Json()}});
  }
  add_episode(finding, "so", wording);
  if (stall.every_ns)
    wording.evidence.push_back(fmt::format("The stops recur every {}.", span_text(*stall.every_ns)));
  if (stall.recurs_with_steps)
    wording.evidence.emplace_back(
        "They recur with the steps, as a checkpoint does, so its host is not at fault.");
  if (stall.grows) wording.evidence.emplace_back("Each stop is longer than the one before.");
  wording.check_next = "what it does at those times: a checkpoint, an evaluation, or a wait for data.";
  wording.fields = {{"stops", std::move(stops)},
                    {"stop_count", stall.count()},
                    {"every_ns", stall.every_ns ? Json(static_cast<std::int64_t>(*stall.every_ns)) : Json()},
                    {"grows", stall.grows},
                    {"recurs_with_steps", stall.recurs_with_steps}};
  return wording;
}

}  // namespace ringside::analysis
