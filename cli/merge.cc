#include <nlohmann/json.hpp>
#include <span>

#include "analysis/merge/timeline.h"
#include "analysis/render/render.h"
#include "analysis/text/phrases.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/output_file.h"
#include "cli/io/progress_bar.h"
#include "cli/options/commands.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

using namespace analysis;

constexpr std::size_t kClocksListed = 8;
// About the most that a browser's Perfetto opens.
constexpr std::uint64_t kLargeTimeline = 1 << 30;

std::string clock_text(const ClockEstimate& clock) {
  const std::string doubt =
      clock.error ? ", give or take " + duration_text(*clock.error)
                  : "; can't tell how well that fits, because no messages lead both to it and back";
  return fmt::format("  {} was {} {}{}", clock.name, duration_text(std::abs(clock.offset)),
                     clock.offset < 0 ? "behind" : "ahead", doubt);
}

void print_clocks(std::vector<ClockEstimate> clocks) {
  if (clocks.size() < 2) return;
  print_line(fmt::format("Clocks are set to that of {}:", clocks.front().name));
  clocks.erase(clocks.begin());
  std::ranges::stable_sort(clocks, std::greater(),
                           [](const ClockEstimate& clock) { return clock.error.value_or(kForever); });
  for (const ClockEstimate& clock : std::span(clocks).first(std::min(clocks.size(), kClocksListed)))
    print_line(clock_text(clock));
  if (clocks.size() > kClocksListed)
    print_line(fmt::format("  and {} more, with no larger error; --json has them all",
                           clocks.size() - kClocksListed));
}

// The ranks that were asked for, and have no trace or dump. A map has nothing to draw.
std::vector<int> absent_ranks(const Job& job, const Selection& selection) {
  std::vector<int> absent = job.missing_ranks();
  const auto is_map = [](const CaptureHeader& capture) { return capture.type == CaptureType::kMap; };
  for (const Rank& rank : job.ranks)
    if (rank.number >= 0 && std::ranges::all_of(rank.process->captures, is_map))
      absent.push_back(rank.number);
  std::erase_if(absent, [&](int rank) { return !selection.has_rank(rank); });
  std::ranges::sort(absent);
  return absent;
}

Json complain_of_absent_ranks(const std::deque<Job>& jobs, const Selection& selection) {
  Json by_job = Json::array();
  for (const Job& job : jobs) {
    const std::vector<int> absent = job.comms.empty() ? std::vector<int>() : absent_ranks(job, selection);
    by_job.push_back(absent);
    if (!absent.empty())
      complain(fmt::format("the timeline lacks {}{}, with no trace or dump", list_of("rank", absent),
                           jobs.size() > 1 ? fmt::format(" of job {}", by_job.size()) : ""));
  }
  return by_job;
}

void print_summary(const Layout& layout, const TimelineCounts& counts, const Json& gaps,
                   const MergeOptions& options) {
  Json summary = timeline_metadata(layout);
  if (options.json) {
    summary.update({{"path", options.output},
                    {"slices", counts.slices},
                    {"arrows", counts.arrows},
                    {"arrows_left_out", counts.backward_arrows}});
    summary.update(gaps);
    print_json(summary);
    return;
  }
  print_line(fmt::format("{}: {} and {} between ranks, from {}", options.output,
                         count_of(counts.slices, "slice"), count_of(counts.arrows, "arrow"),
                         count_of(summary["files"].size(), "file")));
  std::ranges::for_each(layout.clocks_by_job, print_clocks);
}

}  // namespace

int merge(const MergeOptions& options) {
  Inputs inputs = load_inputs(options.paths, SampleFiles::kSkip);
  std::vector<CaptureHeader> kineto_traces;
  for (const Capture& capture : inputs.captures) {
    if (capture.file_bytes == 0 && capture.type != CaptureType::kMap)
      throw std::runtime_error(capture.path +
                               " is a pipe, and merging reads each file twice; save it to a file");
    if (capture.type == CaptureType::kKineto) kineto_traces.push_back(capture);
  }
  const std::deque<Job> jobs = assemble_jobs(std::move(inputs.captures));
  const Layout layout = lay_out(jobs, kineto_traces, options.selection);
  for (const std::string& path : layout.untied_paths)
    complain(path + ": no Ringside trace has its pid or rank, so its clock is taken as it is");

  OutputFile output(options.output, inputs.paths);
  const TimelineCounts counts = write_timeline(
      layout, options.selection, [&](std::string_view text) { output.write(text); },
      ProgressBar("merging").callback());
  output.commit();

  const Json gaps = {{"missing_ranks", complain_of_absent_ranks(jobs, options.selection)},
                     {"file_problems", problems_json(inputs.problems)}};
  print_summary(layout, counts, gaps, options);
  if (counts.backward_arrows > 0)
    complain(fmt::format("left out {} that would point back in time, as the clocks drift",
                         count_of(counts.backward_arrows, "arrow")));
  if (output.bytes_written() > kLargeTimeline)
    complain(fmt::format("Perfetto may not open {}; try --detail, --ranks, --comm, --from and --to",
                         bytes_text(output.bytes_written())));
  return inputs.failed ? kFailed : kDone;
}

}  // namespace ringside::cli
