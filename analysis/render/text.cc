#include "common/base/text.h"

#include <algorithm>
#include <span>

#include "analysis/render/render.h"
#include "analysis/render/wording.h"
#include "analysis/text/table.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kFindingsShown = 10, kOperationsShown = 20, kLinksShown = 8, kChangesShown = 20,
                      kEpisodesShown = 40;

using std::to_string;

std::string or_dash(std::optional<double> value, std::string (*text)(double)) {
  return value ? text(*value) : "-";
}

template <typename T>
std::span<const T> at_most(std::size_t count, const std::vector<T>& all) {
  return std::span(all).first(std::min(all.size(), count));
}

Cells cells_of(const OperationRow& row) {
  return {row.function,
          size_text(row),
          to_string(row.ranks),
          to_string(row.count),
          or_dash(row.p50, span_text),
          or_dash(row.p99, span_text),
          or_dash(row.bus_bandwidth, number_text),
          sources_text(row)};
}

Cells cells_of(const ListedEpisode& episode) {
  return {date_and_time_text(episode.period.start), span_text(static_cast<double>(episode.period.length())),
          span_text(episode.lost_ns), std::string(episode.finding ? episode.finding->kind() : "-"),
          who_text(episode)};
}

Cells cells_of(const StepRow& row) {
  return {to_string(row.step),
          to_string(row.ranks),
          span_text(row.duration),
          span_text(row.communication),
          row.latest_rank ? to_string(*row.latest_rank) : "-",
          row.latest_rank ? span_text(row.lateness) : "-"};
}

Cells cells_of(const LinkRow& row) {
  return {fmt::format("{} to {}", row.sender, row.receiver),
          to_string(row.channel),
          to_string(row.messages),
          bytes_text(std::llround(row.bytes)),
          span_text(row.wire),
          number_text(row.gbs())};
}

Cells cells_of(const WaitRow& row) {
  return {std::string(direction_text(row.sends)), std::string(text_of(row.wait)), percent_text(row.share)};
}

Cells cells_of(const RailRow& row) {
  const std::string owner =
      row.rank.number >= 0 ? fmt::format("rank {}", row.rank.number) : fmt::format("pid {}", row.rank.pid);
  return {fmt::format("{} of {} on {}", row.nic, owner, row.rank.host),
          row.rail.link_mbps != 0 ? number_text(static_cast<double>(row.rail.link_mbps) / 1000) : "-",
          to_string(row.rail.operations),
          bytes_text(row.rail.sent_bytes),
          to_string(row.rail.retried),
          to_string(row.rail.errors),
          or_dash(row.slowness, number_text)};
}

Cells cells_of(const ExposureRow& row) {
  return {fmt::format("rank {}, GPU {}", row.rank, row.exposure.device),
          span_text(row.exposure.communication), span_text(row.exposure.exposed)};
}

std::string origin_text(const JobReport& job) {
  if (job.summarized) return "summaries of " + span_text(static_cast<double>(*job.summarized));
  return count_of(job.files, "file") + (job.from_samples ? " of samples, so counts are estimates" : "");
}

class TextReport {
 public:
  explicit TextReport(const Report& report) : report_(report) {}

  std::string text() && {
    report_.has_restarts() ? add_attempts() : add_verdicts(0, report_.jobs.size());
    if (report_.changes) add_changes(*report_.changes);
    for (std::size_t job = 0; job < report_.jobs.size(); ++job)
      add_job(report_.jobs[job], label_of(job, report_));
    return std::move(text_);
  }

 private:
  void add_line(std::string_view line = "") { text_ += printable(line) + "\n"; }

  void say_how_many_more(std::size_t all, std::size_t shown) {
    if (all > shown) add_line(fmt::format("  and {} more; --json has them all", all - shown));
  }

  void add_attempts() {
    for (std::size_t job = report_.jobs.size(); job-- > 0;) {
      const JobReport& own = report_.jobs[job];
      add_line(
          fmt::format("{}started at {}, {}", label_of(job, report_), date_and_time_text(own.started),
                      own.verdict.ending == JobEnding::kUnknown ? "ended" : ending_text(own.verdict.ending)));
      add_verdicts(job, job + 1);
      add_line();
    }
    add_line(restarts_text(report_));
  }

  // Of the jobs from `first` up to `end`.
  void add_verdicts(std::size_t first, std::size_t end) {
    const std::span<const JobReport> jobs = std::span(report_.jobs).subspan(first, end - first);
    const auto label_of = [&](std::size_t job) {
      return jobs.size() > 1 ? analysis::label_of(job, report_) : "";
    };
    std::vector<Report::JobsFinding> findings = report_.findings();
    std::erase_if(findings,
                  [&](const Report::JobsFinding& one) { return one.job < first || one.job >= end; });
    const bool has_doubts =
        std::ranges::any_of(jobs, [](const JobReport& job) { return !job.verdict.doubts.empty(); });
    if (findings.empty()) add_line(has_doubts ? "No finding, but:" : all_clear_text(jobs));
    for (const auto& [job, finding] : at_most(kFindingsShown, findings)) {
      if (finding != findings.front().finding) add_line();
      const Wording wording = wording_of(*finding);
      add_line(fmt::format("{}{}: {}.", label_of(job), finding->kind(), wording.summary));
      std::vector<std::string> lines = wording.evidence;
      lines.insert(report_.leads_with_times ? lines.begin() : lines.end(), "Check " + wording.check_next);
      if (report_.leads_with_times)
        add_line(fmt::format("  Since {}, and last seen at {}.", date_and_time_text(finding->period.start),
                             date_and_time_text(finding->period.end)));
      for (const std::string& line : because_lines(*finding)) add_line("  " + line);
      if (finding->because.empty()) lines.push_back(no_reason_text(*finding));
      for (const std::string& line : lines) add_line("  " + line);
    }
    say_how_many_more(findings.size(), kFindingsShown);
    if (!findings.empty() && has_doubts) add_line();
    for (std::size_t job = first; job < end; ++job)
      for (const Doubt& doubt : report_.jobs[job].verdict.doubts) add_line(label_of(job) + doubt_text(doubt));
    for (std::size_t job = first; job < end; ++job)
      for (const auto& [reason, ranks] : report_.jobs[job].without_gpu_timing)
        add_line(label_of(job) + gpu_timing_text(reason, ranks));
  }

  void add_changes(const std::vector<Change>& changes) {
    add_line();
    add_line(changes.empty() ? "No change from the baseline." : "Changes from the baseline");
    for (const Change& change : at_most(kChangesShown, changes)) add_line("  " + wording_of(change).text);
    say_how_many_more(changes.size(), kChangesShown);
  }

  template <typename Row>
  void add_table(std::string_view title, const Cells& heads, const std::vector<Row>& all, std::size_t most) {
    if (all.empty()) return;
    std::vector<Cells> rows{heads};
    for (const Row& row : at_most(most, all)) rows.push_back(cells_of(row));
    add_line();
    add_line(title);
    const Table table = Table::fitting(rows);
    for (const Cells& row : rows) add_line("  " + table.line(row));
    say_how_many_more(all.size(), most);
  }

  void add_steps(std::vector<StepRow> steps) {
    const bool too_many = steps.size() > kOperationsShown;
    if (too_many) std::ranges::stable_sort(steps, std::greater(), &StepRow::duration);
    add_table(fmt::format("Training steps{} (medians over the ranks)", too_many ? ", slowest first" : ""),
              {"STEP", "RANKS", "DURATION", "IN NCCL", "LATEST RANK", "LATE BY"}, steps, kOperationsShown);
  }

  void add_job(const JobReport& job, const std::string& label) {
    add_line();
    const std::string hosts = job.hosts.contains("") ? "" : " on " + count_of(job.hosts.size(), "host");
    add_line(fmt::format("{}{}{}{}, started at {}, from {}", label, job.name.empty() ? "" : job.name + ", ",
                         count_of(job.ranks, "rank"), hosts, moment_text(job.started), origin_text(job)));
    if (job.verdict.ending > JobEnding::kRunning)
      add_line(fmt::format("Its ending: {}", ending_text(job.verdict.ending)));
    if (job.step_time)
      add_line(fmt::format("A step takes {} on average{}", span_text(job.step_time->mean),
                           job.step_time->are_counted ? "" : ", going by how its operations repeat"));
    if (const std::optional<StepBreakdown>& step = job.verdict.breakdown)
      add_line(fmt::format(
          "Of a usual step, {} is computing, {} exposed transfer, {} waiting for late ranks{}; it could take "
          "{}",
          span_text(step->compute), span_text(step->transfer), span_text(step->waiting),
          step->bubble > 0 ? fmt::format(", {} the pipeline's bubble", span_text(step->bubble)) : "",
          span_text(step->best)));
    if (const std::vector<ListedEpisode> episodes = episodes_of(job.verdict); episodes.size() > 1)
      add_table("Episodes, in order", {"FROM", "FOR", "COST", "KIND", "WHO"}, episodes, kEpisodesShown);
    add_table("Operations (times include waits for other ranks; a proxy time also for its own GPU)",
              {"FUNCTION", "SIZE", "RANKS", "COUNT", "P50", "P99", "BUS GB/s", "SOURCE"}, job.operations,
              kOperationsShown);
    add_steps(job.steps);
    add_table("Links, slowest first", {"RANKS", "CHANNEL", "MESSAGES", "BYTES", "ON THE WIRE", "GB/s"},
              job.links, kLinksShown);
    add_table("What network steps wait for", {"STEP", "WAIT", "SHARE"}, job.waits, job.waits.size());
    add_table("Rails, slowest first (SLOWNESS: a send's time, against the job's median for its size)",
              {"NIC", "Gb/s", "OPERATIONS", "SENT", "RETRIED", "ERRORS", "SLOWNESS"}, job.rails, kLinksShown);
    add_table("Communication that no other kernel hides", {"GPU", "IN NCCL", "EXPOSED"}, job.exposures,
              kLinksShown);
  }

  const Report& report_;
  std::string text_;
};

}  // namespace

std::string report_text(const Report& report) { return TextReport(report).text(); }

}  // namespace ringside::analysis
