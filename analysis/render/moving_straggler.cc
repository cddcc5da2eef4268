#include "analysis/render/wording.h"

namespace ringside::analysis {

Wording wording_of(const Finding& finding, const MovingStraggler& moving) {
  Wording wording;
  wording.summary = fmt::format(
      "the job waits {} for a different rank each time, which costs {} against ranks that arrive "
      "together",
      span_text(moving.typical_late_ns), cost_text(finding));
  wording.evidence = {fmt::format("{} of {} steps wait, for {} in all.", moving.late_steps, moving.steps,
                                  count_of(moving.late_ranks, "rank")),
                      moving.is_sharp ? "One rank pauses at a time, while the others come together."
                                      : "The ranks' arrivals are broadly spread."};
  add_episode(finding, "so", wording);
  wording.check_next =
      moving.is_sharp ? "garbage collection, which all ranks can do in the same step, and the data loaders."
                      : "whether ranks get uneven work, as from sequence lengths or expert routing.";
  wording.fields = {
      {"pattern", moving.is_sharp ? "pauses" : "spread"},
      {"episode_cost_share", finding.cost.episode_share},
      {"late_ns", static_cast<std::int64_t>(moving.typical_late_ns)},
      {"late_share", static_cast<double>(moving.late_steps) / static_cast<double>(moving.steps)}};
  return wording;
}

}  // namespace ringside::analysis
