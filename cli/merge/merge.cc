#include <nlohmann/json.hpp>

#include "cli/merge/copier.h"
#include "cli/output.h"
#include "cli/phrases.h"
#include "cli/read/inputs.h"
#include "common/trace/format.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kClocksListed = 8;
// About the most that a browser's Perfetto opens.
constexpr std::uint64_t kLargeTimeline = 1 << 30;

Json describe(const Layout& layout) {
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

void print_clocks(std::vector<ClockEstimate> clocks) {
  if (clocks.size() < 2) return;
  print_line("Clocks are set to that of " + clocks.front().name + ":");
  clocks.erase(clocks.begin());
  std::ranges::stable_sort(clocks, std::greater(),
                           [](const ClockEstimate& clock) { return clock.error.value_or(kForever); });
  for (const auto& [name, offset, error] : std::span(clocks).first(std::min(clocks.size(), kClocksListed)))
    print_line(words("  ", name, " was ", span_text(static_cast<double>(std::abs(offset))),
                     offset < 0 ? " behind" : " ahead",
                     error
                         ? ", give or take " + span_text(static_cast<double>(*error))
                         : "; can't tell how well that fits, because no messages lead both to it and back"));
  if (clocks.size() > kClocksListed)
    print_line(
        words("  and ", clocks.size() - kClocksListed, " more, with no larger error; --json has them all"));
}

}  // namespace

int merge(const MergeOptions& options) {
  Inputs inputs = read_inputs(options.paths, /*takes_samples=*/false);
  std::uint64_t total = 0;
  for (const Capture& capture : inputs.captures)
    if (capture.file_bytes == 0 && capture.type != Capture::kMap)
      throw std::runtime_error(capture.path +
                               " is a pipe, and merging reads each file twice; save it to a file");
  const Layout layout = lay_out(assemble_jobs(inputs.captures), inputs.captures, options);
  for (const std::vector<Placement>& group : layout.groups)
    for (const Placement& placement : group) total += placement.capture->file_bytes;

  Json summary = describe(layout);
  OutputFile output(options.output, inputs.paths);
  // The description comes first, so that a later command passes over this file at once.
  output.write(words(R"({"ringside":)", json_text(summary), R"(,"baseTimeNanoseconds":)", layout.base,
                     trace_format::kEventsBegin,
                     R"({"ph":"M","name":"merged by Ringside","pid":1,"tid":0,"args":{}})", "\n"));
  Arrows arrows;
  std::atomic<std::uint64_t> slices = 0;
  Progress progress("merging", total);
  progress.run_in_parallel(layout.groups.size(), [&](std::size_t index) {
    slices += copy_events(layout.groups[index], options, progress, output, arrows);
  });
  if (slices == 0)
    throw std::runtime_error("the filters leave no event; --from and --to count from the first event of all");
  const auto [drawn, backwards] = arrows.write(output);
  output.write("]}\n");
  output.commit();

  summary.update({{"path", options.output},
                  {"slices", slices.load()},
                  {"arrows", drawn},
                  {"arrows_left_out", backwards}});
  if (options.json) {
    print_json(summary);
  } else {
    print_line(words(options.output, ": ", count_of(slices, "slice"), " and ", count_of(drawn, "arrow"),
                     " between ranks, from ", count_of(summary["files"].size(), "file")));
    std::ranges::for_each(layout.clocks_by_job, print_clocks);
  }
  if (backwards > 0)
    complain(words("left out ", count_of(backwards, "arrow"),
                   " that would point back in time, as the clocks drift"));
  if (output.bytes_written() > kLargeTimeline)
    complain("Perfetto may not open " + bytes_text(output.bytes_written()) +
             "; try --detail, --ranks, --comm, --from and --to");
  return inputs.failed ? kFailed : kDone;
}

}  // namespace ringside::cli
