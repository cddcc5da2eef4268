#include "analysis/merge/timeline.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "analysis/merge/copier.h"
#include "common/trace/format.h"

namespace ringside::analysis {

Json timeline_metadata(const Layout& layout) {
  Json json = {{"format_version", trace_format::kVersion},
               {"type", "merged"},
               {"files", Json::array()},
               {"clocks", Json::array()}};
  std::uint64_t dropped = 0;
  for (const std::vector<Placement>& group : layout.groups) {
    for (const Placement& placement : group) {
      json["files"].push_back(placement.capture->path);
      dropped += placement.capture->dropped;
    }
  }
  json["dropped_events"] = dropped;
  for (std::size_t job = 0; job < layout.clocks_by_job.size(); ++job)
    for (const auto& [name, offset, error] : layout.clocks_by_job[job])
      json["clocks"].push_back(
          {{"job", job}, {"host", name}, {"offset_ns", offset}, {"error_ns", error ? Json(*error) : Json()}});
  return json;
}

TimelineCounts write_timeline(const Layout& layout, const Selection& selection, const TimelineSink& sink,
                              const Progress::Show& show) {
  // The metadata comes first, so that a later command passes over this file at once.
  sink(fmt::format(R"({{"ringside":{},"baseTimeNanoseconds":{}{})", json_text(timeline_metadata(layout)),
                   layout.base, trace_format::kEventsBegin));
  sink(R"({"ph":"M","name":"merged by Ringside","pid":1,"tid":0,"args":{}})"
       "\n");
  std::uint64_t total_bytes = 0;
  for (const std::vector<Placement>& group : layout.groups)
    for (const Placement& placement : group) total_bytes += placement.capture->file_bytes;
  Arrows arrows;
  std::atomic<std::uint64_t> slices = 0;
  Progress progress(total_bytes, show);
  progress.run_in_parallel(layout.groups.size(), [&](std::size_t index) {
    slices += copy_events(layout.groups[index], selection, progress, sink, arrows);
  });
  if (slices == 0)
    throw std::runtime_error("the filters leave no event; --from and --to count from the first event of all");
  const auto [drawn, backwards] = arrows.write(sink);
  sink("]}\n");
  return {slices, drawn, backwards};
}

}  // namespace ringside::analysis
