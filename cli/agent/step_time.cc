#include "cli/agent/step_time.h"

#include "analysis/observe/step_times.h"
#include "analysis/read/readers.h"
#include "analysis/read/summarized_members.h"
#include "common/base/percentile.h"

namespace ringside::cli {

std::optional<double> latest_step_time(const analysis::MapReading& reading) try {
  constexpr std::size_t kLatestSteps = 15;
  if (!reading.map.has_summaries()) return std::nullopt;
  analysis::Snapshot snapshot = snapshot_of(reading);
  add_summaries(reading.map, snapshot);
  std::erase_if(snapshot.summaries, [](const ringside_summary& summary) {
    return summary.event.kind == RINGSIDE_KIND_PROXY_STEP || summary.event.kind == RINGSIDE_KIND_PROXY_OP;
  });
  std::vector<analysis::Capture> captures = capture_of(snapshot).summaries;
  analysis::keep_to_common_times({&captures.front()});
  analysis::Job job;
  job.append(std::move(captures));
  const std::vector<analysis::Period> steps = step_times(job).steps;
  if (steps.empty()) return std::nullopt;
  std::vector<double> lengths;
  for (const analysis::Period& step : std::span(steps).last(std::min(steps.size(), kLatestSteps)))
    lengths.push_back(static_cast<double>(step.length()));
  return percentile(lengths, 50);
} catch (const BadMap&) {
  return std::nullopt;  // it has shrunk since it was read
}

}  // namespace ringside::cli
