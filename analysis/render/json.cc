#include "analysis/render/render.h"
#include "analysis/render/wording.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json json_of(const Report::JobsFinding& found) {
  const Finding& finding = *found.finding;
  const Wording wording = wording_of(finding);
  Json json = {{"kind", finding.kind()},
               {"rank", finding.rank.number >= 0 ? Json(finding.rank.number) : Json()},
               {"host", text_or_null(finding.rank.host)},
               {"pid", finding.rank.has_file && !finding.rank.host.empty() ? Json(finding.rank.pid) : Json()},
               {"node", text_or_null(finding.hardware.node)},
               {"gpu", gpu_json(finding.hardware.gpu)},
               {"nic", text_or_null(finding.hardware.nic)},
               {"job", found.job},
               {"comm", hex(finding.comm.hash)},
               {"summary", wording.summary},
               {"evidence", wording.evidence},
               {"check_next", wording.check_next},
               {"cost_share", finding.cost_share},
               {"cost_basis", finding.cost.is_measured ? "measured" : "estimated"},
               {"cost_share_least", finding.cost.least_share},
               {"cost_share_most", finding.cost.most_share},
               {"cost_ns", std::llround(finding.cost_ns)},
               {"from_unix_ns", finding.period.start},
               {"to_unix_ns", finding.period.end},
               {"suspects", finding.suspects},
               {"because", because_json(finding)},
               {"checked", probe_names(finding.checked)},
               {"not_recorded", probe_names(finding.unrecorded)}};
  if (finding.because.empty()) json["no_reason"] = no_reason_text(finding);
  json.update(wording.fields);
  return json;
}

Json json_of(const OperationRow& row) {
  return {{"function", row.function},
          {"bytes", row.bytes},
          {"size_is_class", row.size_is_class},
          {"ranks", row.ranks},
          {"count", row.count},
          {"p50_ns", or_null(row.p50)},
          {"p99_ns", or_null(row.p99)},
          {"busbw_gbs", or_null(row.bus_bandwidth)},
          {"duration_source", sources_text(row)}};
}

Json json_of(const LinkRow& row) {
  return {{"sender", row.sender},
          {"receiver", row.receiver},
          {"channel", row.channel},
          {"messages", row.messages},
          {"bytes", std::llround(row.bytes)},
          {"wire_ns", std::llround(row.wire)},
          {"gbs", row.gbs()},
          {"via", row.via}};
}

Json json_of(const WaitRow& row) {
  return {{"direction", direction_text(row.sends)}, {"wait", text_of(row.wait)}, {"share", row.share}};
}

Json json_of(const StepRow& row) {
  return {{"step", row.step},
          {"ranks", row.ranks},
          {"duration_ns", std::llround(row.duration)},
          {"communication_ns", std::llround(row.communication)},
          {"latest_rank", or_null(row.latest_rank)},
          {"late_ns", row.latest_rank ? Json(std::llround(row.lateness)) : Json()}};
}

Json json_of(const RailRow& row) {
  return {{"rank", row.rank.number >= 0 ? Json(row.rank.number) : Json()},
          {"host", row.rank.host},
          {"pid", row.rank.pid},
          {"nic", row.nic},
          {"link_mbps", row.rail.link_mbps != 0 ? Json(row.rail.link_mbps) : Json()},
          {"operations", row.rail.operations},
          {"sent_bytes", row.rail.sent_bytes},
          {"errors", row.rail.errors},
          {"retried", row.rail.retried},
          {"slowness", or_null(row.slowness)}};
}

Json json_of(const ExposureRow& row) {
  return {{"rank", row.rank},
          {"device", row.exposure.device},
          {"communication_ns", std::llround(row.exposure.communication)},
          {"exposed_ns", std::llround(row.exposure.exposed)}};
}

Json json_of(const HeatMap& map) {
  Json rows = Json::array();
  for (const auto& [rank, shares] : map.rows) {
    Json percent = Json::array();
    for (const double share : shares) percent.push_back(std::lround(share * 100));
    rows.push_back({{"rank", rank}, {"percent", std::move(percent)}});
  }
  return {{"from_unix_ns", map.start}, {"length_ns", map.length}, {"rows", std::move(rows)}};
}

Json json_of(const StepTime& time) {
  Json timeline = Json::array();
  for (const auto& [start, end, mean, longest] : time.timeline)
    timeline.push_back({{"from_unix_ns", start},
                        {"to_unix_ns", end},
                        {"mean_ns", std::llround(mean)},
                        {"longest_ns", std::llround(longest)}});
  return {{"mean_ns", std::llround(time.mean)},
          {"steps", time.steps},
          {"counted", time.are_counted},
          {"timeline", std::move(timeline)}};
}

Json json_of(const StepBreakdown& step) {
  return {{"compute_ns", std::llround(step.compute)},
          {"transfer_ns", std::llround(step.transfer)},
          {"waiting_ns", std::llround(step.waiting)},
          {"bubble_ns", std::llround(step.bubble)},
          {"best_ns", std::llround(step.best)}};
}

Json json_of(const DrawnStep& step) {
  Json rows = Json::array(), path = Json::array();
  for (const auto& [rank, kernels] : step.rows) {
    Json own = Json::array();
    for (const auto& [function, arrival, start, end] : kernels)
      own.push_back({{"function", function}, {"arrival_ns", arrival}, {"start_ns", start}, {"end_ns", end}});
    rows.push_back({{"rank", rank}, {"kernels", std::move(own)}});
  }
  for (const auto& [rank, from, to, is_transfer] : step.critical_path)
    path.push_back(
        {{"rank", rank}, {"from_ns", from}, {"to_ns", to}, {"part", is_transfer ? "transfer" : "work"}});
  return {{"from_unix_ns", step.period.start},
          {"length_ns", step.period.length()},
          {"rows", std::move(rows)},
          {"critical_path", std::move(path)}};
}

Json slowdown_json(const Verdict& verdict) {
  for (const Doubt& doubt : verdict.doubts)
    if (const auto* slowdown = std::get_if<doubt::Slowdown>(&doubt))
      return {{"from_unix_ns", slowdown->period.start},
              {"to_unix_ns", slowdown->period.end},
              {"step_before_ns", std::llround(slowdown->step_before_ns)},
              {"step_ns", std::llround(slowdown->step_ns)}};
  return nullptr;
}

Json json_of(const ListedEpisode& episode) {
  const Finding* finding = episode.finding;
  return {{"from_unix_ns", episode.period.start},
          {"to_unix_ns", episode.period.end},
          {"cost_ns", std::llround(episode.lost_ns)},
          {"kind", finding ? Json(finding->kind()) : Json()},
          {"suspects", finding ? finding->suspects : std::vector<int>()},
          {"who", who_text(episode)}};
}

Json json_of(const Coverage& coverage) {
  Json unrecorded = Json::array();
  for (const auto& [start, end] : coverage.unrecorded)
    unrecorded.push_back({{"from_unix_ns", start}, {"to_unix_ns", end}});
  return {{"ranks", coverage.ranks},
          {"from_unix_ns", coverage.period.start},
          {"to_unix_ns", coverage.period.end},
          {"unrecorded", std::move(unrecorded)}};
}

Json json_of(const FileProblem& problem) {
  return {{"path", problem.path}, {"cause", problem.cause}, {"skipped", problem.skipped}};
}

Json json_of(const Change& change) {
  const ChangeWording wording = wording_of(change);
  return {{"table", wording.table},           {"name", wording.name},           {"measure", wording.measure},
          {"before", or_null(change.before)}, {"after", or_null(change.after)}, {"text", wording.text}};
}

Json json_of(const JobReport& job);

template <typename Row>
Json array_of(const std::vector<Row>& rows) {
  Json array = Json::array();
  for (const Row& row : rows) array.push_back(json_of(row));
  return array;
}

Json json_of(const JobReport& job) {
  Json ranks_by_host = Json::object();
  for (const auto& [name, host] : job.hosts) ranks_by_host[name] = host.ranks;
  Json json = {{"name", job.name},
               {"start_unix_ns", job.started},
               {"ending", ending_text(job.verdict.ending)},
               {"attempt", job.attempt.value_or(Attempt()).number},
               {"restart_ns", job.attempt.value_or(Attempt()).restart},
               {"ranks", job.ranks},
               {"missing_ranks", job.missing_ranks},
               {"hosts", job.hosts.size()},
               {"ranks_by_host", std::move(ranks_by_host)},
               {"files", job.files},
               {"from_samples", job.from_samples},
               {"from_summaries", job.summarized.has_value()},
               {"summarized_ns", or_null(job.summarized)},
               {"coverage", json_of(job.coverage)},
               {"least_cost_share", job.verdict.least_cost},
               {"operations", array_of(job.operations)},
               {"links", array_of(job.links)},
               {"waits", array_of(job.waits)},
               {"steps", array_of(job.steps)},
               {"step_time", job.step_time ? json_of(*job.step_time) : Json()},
               {"step_breakdown", job.verdict.breakdown ? json_of(*job.verdict.breakdown) : Json()},
               {"episodes", array_of(episodes_of(job.verdict))},
               {"slowdown", slowdown_json(job.verdict)},
               {"rails", array_of(job.rails)},
               {"exposed_communication", array_of(job.exposures)}};
  Json& off = json["gpu_timing_off"] = Json::array();
  for (const auto& [reason, ranks] : job.without_gpu_timing)
    off.push_back({{"reason", name_of(reason)}, {"ranks", ranks}, {"text", gpu_timing_text(reason, ranks)}});
  if (job.verdict.findings.empty() && job.verdict.doubts.empty())
    json["all_clear"] = all_clear_text({&job, 1});
  // These are for the page.
  if (job.lateness) json["lateness"] = json_of(*job.lateness);
  if (job.lateness && job.verdict.slow_step) json["slow_step"] = json_of(*job.verdict.slow_step);
  return json;
}

Json doubts_json(const Report& report) {
  Json doubts = Json::array();
  for (std::size_t job = 0; job < report.jobs.size(); ++job)
    for (const Doubt& doubt : report.jobs[job].verdict.doubts)
      doubts.push_back({{"job", job}, {"text", doubt_text(doubt)}});
  return doubts;
}

}  // namespace

Json problems_json(const std::vector<FileProblem>& problems) { return array_of(problems); }

std::string report_json(const Report& report) {
  Json json = {{"findings", array_of(report.findings())},
               {"cannot_tell", doubts_json(report)},
               {"jobs", array_of(report.jobs)},
               {"file_problems", problems_json(report.file_problems)}};
  if (json["findings"].empty() && json["cannot_tell"].empty())
    json["all_clear"] = all_clear_text(report.jobs);
  if (report.has_restarts())
    json["restarts"] = {{"cost_ns", report.time_in_restarts()}, {"text", restarts_text(report)}};
  if (report.changes) json["changes"] = array_of(*report.changes);
  return json_text(json);
}

}  // namespace ringside::analysis
