#include "analysis/render/fleet.h"

#include "analysis/render/wording.h"
#include "analysis/text/table.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kFleetRowsShown = 20;

double hours_of(double gpu_seconds) { return gpu_seconds / 3600; }
std::string hours_text(double gpu_seconds) {
  return gpu_seconds > 0 ? number_text(hours_of(gpu_seconds)) : "0";
}

std::string part_text(const Part& part) {
  if (!part.shared_switch.empty()) return "switch " + part.shared_switch;
  std::string text = part.host;
  if (part.gpu) text += " " + gpu_text(*part.gpu);
  if (!part.nic.empty()) text += " port " + part.nic;
  return part.peer_host.empty() ? text : fmt::format("link from {} to {}", text, part.peer_host);
}

std::string loss_text(const RankedJob::Loss& loss) {
  const Part& part = loss.blame.part;
  const std::string place = part_text({part.host, part.peer_host, std::nullopt, "", part.shared_switch});
  return place.empty() ? loss.blame.kind : fmt::format("{}: {}", loss.blame.kind, place);
}

struct PatternText {
  const char *name, *text;
};
PatternText pattern_text(RankedPart::Pattern pattern) {
  constexpr std::array<PatternText, 4> kTexts{{{"one_job", "one job"},
                                               {"one_user", "one user's jobs"},
                                               {"several_users", "several users' jobs"},
                                               {"follows_the_job", "a job that is slow wherever it runs"}}};
  return kTexts[static_cast<std::size_t>(pattern)];
}

std::vector<std::string> names_in(const std::set<JobName>& jobs) {
  std::vector<std::string> names;
  names.reserve(jobs.size());
  for (const JobName& job : jobs) names.push_back(job.name);
  return names;
}

std::string state_text(const HostRecord& record, const FleetReport& report) {
  using enum HostRecord::State;
  if (record.last_blamed == 0)
    return record.host +
           (report.is_kept ? " was blamed in no job" : " has no record, as the ledger has none of that time");
  std::set<std::string> kinds;
  for (const RankedPart& part : report.parts)
    if (part.part.host == record.host || part.part.peer_host == record.host)
      kinds.insert(part.kinds.begin(), part.kinds.end());
  const std::string facts =
      fmt::format("{} lost {} GPU-hours, last at {}", joined({kinds.begin(), kinds.end()}, " and "),
                  hours_text(record.lost), date_and_time_text(record.last_blamed));
  const std::string jobs = count_of(record.blamed_in.size(), "job");
  switch (record.state) {
    case kStaysOut:
      return fmt::format("{} should stay out: it was blamed in {}; {}", record.host, jobs, facts);
    case kOverLimit:
      return fmt::format("{} was blamed in {}, but worse hosts fill --most-out; {}", record.host, jobs,
                         facts);
    case kRepaired: return fmt::format("{} has not been blamed since its repair; {}", record.host, facts);
    case kClear: break;
  }
  return fmt::format("{} may serve: {}, with {} since", record.host, facts,
                     count_of(record.clean_jobs_since, "clean job"));
}

std::vector<std::string> hosts_that_stay_out(const FleetReport& report) {
  std::vector<std::string> hosts;
  for (const HostRecord& record : report.hosts)
    if (record.state == HostRecord::State::kStaysOut) hosts.push_back(record.host);
  return hosts;
}

std::vector<std::string> summary_lines(const FleetReport& report) {
  const std::string period = fmt::format("from {} to {}", date_and_time_text(report.period.start),
                                         date_and_time_text(report.period.end));
  std::vector<std::string> lines;
  if (report.is_of_one_host) {
    lines = {state_text(report.hosts.front(), report) + ".", fmt::format("That is {}.", period)};
  } else if (report.judged > 0) {
    const std::vector<std::string> out = hosts_that_stay_out(report);
    lines = {fmt::format("{} lost {} of {} GPU-hours, or {}, {}.", count_of(report.jobs.size(), "job"),
                         hours_text(report.lost), hours_text(report.judged),
                         percent_text(report.lost / report.judged), period),
             out.empty() ? "No host needs to stay out."
                         : fmt::format("Keep out of the next job: {}.", list_of_hosts(out))};
  } else {
    lines = {fmt::format("No job was judged {}.", period)};
  }
  if (!report.is_kept)
    lines.emplace_back(
        "Can't tell what was lost: that database has no scrape of `ringside watch` from that time.");
  for (const std::string& warning : report.warnings)
    lines.push_back("Can't tell if this is whole. The database warns: " + warning);
  return lines;
}

template <typename Row, typename CellsOf>
void add_fleet_table(std::string_view title, const Cells& heads, std::span<const Row> all, CellsOf cells_of,
                     std::vector<std::string>& lines) {
  if (all.empty()) return;
  std::vector<Cells> rows{heads};
  for (const Row& row : all.first(std::min(all.size(), kFleetRowsShown))) rows.push_back(cells_of(row));
  lines.insert(lines.end(), {"", std::string(title)});
  const Table table = Table::fitting(rows);
  for (const Cells& row : rows) lines.push_back("  " + table.line(row));
  if (all.size() > kFleetRowsShown)
    lines.push_back(fmt::format("  and {} more; --json has them all", all.size() - kFleetRowsShown));
}

Json part_json(const Part& part) {
  return {{"host", text_or_null(part.host)},
          {"peer_host", text_or_null(part.peer_host)},
          {"gpu", gpu_json(part.gpu)},
          {"nic", text_or_null(part.nic)},
          {"switch", text_or_null(part.shared_switch)}};
}

Json fleet_row(const RankedJob& job) {
  Json findings = Json::array();
  for (const RankedJob::Loss& loss : job.losses) {
    Json finding = {{"kind", loss.blame.kind},
                    {"lost_gpu_hours", hours_of(loss.lost)},
                    {"text", loss_text(loss)},
                    {"counts_against_part", loss.blame.is_against_part}};
    finding.update(part_json(loss.blame.part));
    findings.push_back(std::move(finding));
  }
  return {{"name", job.job.name},
          {"user", job.job.user},
          {"gpus", job.gpus},
          {"lost_gpu_hours", hours_of(job.lost)},
          {"judged_gpu_hours", hours_of(job.judged)},
          {"findings", std::move(findings)}};
}

Json fleet_row(const RankedPart& part) {
  Json json = part_json(part.part);
  json.update({{"text", part_text(part.part)},
               {"lost_gpu_hours", hours_of(part.lost)},
               {"kinds", part.kinds},
               {"jobs", names_in(part.jobs)},
               {"pattern", pattern_text(part.pattern).name},
               {"pattern_text", pattern_text(part.pattern).text},
               {"last_blamed_unix_ns", part.last_blamed},
               {"clean_jobs_since", part.clean_jobs_since}});
  return json;
}

Json fleet_row(const HostRecord& record) {
  std::vector<double> timeline(record.timeline.size());
  std::ranges::transform(record.timeline, timeline.begin(), hours_of);
  return {{"host", record.host},
          {"lost_gpu_hours", hours_of(record.lost)},
          {"should_stay_out", record.state == HostRecord::State::kStaysOut},
          {"blamed_in", names_in(record.blamed_in)},
          {"last_blamed_unix_ns", record.last_blamed > 0 ? Json(record.last_blamed) : Json()},
          {"clean_jobs_since", record.clean_jobs_since},
          {"timeline", timeline}};
}

Json fleet_row(const SlowPort& port) {
  return {{"host", port.host},
          {"nic", text_or_null(port.nic)},
          {"slowness", port.slowness},
          {"slow_jobs", port.slow_jobs},
          {"jobs", port.jobs}};
}

template <typename Row>
Json fleet_rows(const std::vector<Row>& rows) {
  Json all = Json::array();
  for (const Row& row : rows) all.push_back(fleet_row(row));
  return all;
}

}  // namespace

std::string fleet_text(const FleetReport& report) {
  using std::to_string;
  std::vector<std::string> lines = summary_lines(report);
  const auto job_cells = [](const RankedJob& job) {
    return Cells{job.job.name.empty() ? "-" : job.job.name,
                 job.job.user,
                 to_string(job.gpus),
                 hours_text(job.lost),
                 percent_text(job.lost / std::max(job.judged, job.lost)),
                 loss_text(job.losses.front())};
  };
  const auto part_cells = [](const RankedPart& part) {
    return Cells{part_text(part.part),
                 hours_text(part.lost),
                 to_string(part.jobs.size()),
                 pattern_text(part.pattern).text,
                 date_and_time_text(part.last_blamed),
                 to_string(part.clean_jobs_since)};
  };
  const auto port_cells = [](const SlowPort& port) {
    return Cells{part_text({.host = port.host, .nic = port.nic}), number_text(port.slowness),
                 fmt::format("{} of {}", port.slow_jobs, port.jobs)};
  };
  const auto losers = std::ranges::count_if(report.jobs, [](const RankedJob& job) { return job.lost > 0; });
  add_fleet_table("Parts, by lost GPU-hours", {"PART", "LOST", "JOBS", "SEEN IN", "LAST", "CLEAN JOBS SINCE"},
                  std::span(report.parts), part_cells, lines);
  add_fleet_table("Jobs, by lost GPU-hours", {"JOB", "USER", "GPUS", "LOST", "SHARE", "MOSTLY TO"},
                  std::span(report.jobs).first(losers), job_cells, lines);
  add_fleet_table(fmt::format("Ports that are slower than the others in their jobs, since {}",
                              date_and_time_text(report.ports_compared.start)),
                  {"PORT", "TIMES SLOWER", "IN JOBS"}, std::span(report.slow_ports), port_cells, lines);
  std::string text;
  for (const std::string& line : lines) text += printable(line) + "\n";
  return text;
}

std::string fleet_json(const FleetReport& report) {
  return json_text({{"summary", summary_lines(report)},
                    {"from_unix_ns", report.period.start},
                    {"to_unix_ns", report.period.end},
                    {"is_whole", report.is_whole()},
                    {"lost_gpu_hours", hours_of(report.lost)},
                    {"judged_gpu_hours", hours_of(report.judged)},
                    {"jobs", fleet_rows(report.jobs)},
                    {"parts", fleet_rows(report.parts)},
                    {"hosts", fleet_rows(report.hosts)},
                    {"slow_ports", fleet_rows(report.slow_ports)},
                    {"ports_compared_from_unix_ns", report.ports_compared.start}});
}

}  // namespace ringside::analysis
