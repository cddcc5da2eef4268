#include "cli/analyze/report.h"

#include <nlohmann/json.hpp>

#include "cli/analyze/findings.h"
#include "cli/analyze/rails.h"
#include "cli/analyze/steps.h"
#include "cli/analyze/tables.h"
#include "cli/phrases.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::array<const char*, 4> kKindNames{"mismatch", "hang", "late_rank", "slow_link"};

Json or_null(std::optional<double> value) { return value ? Json(*value) : Json(); }

Json finding_json(const Finding& finding, std::size_t job) {
  Json json = {{"kind", kKindNames[finding.kind]},
               {"rank", finding.rank},
               {"host", finding.process ? Json(finding.process->identity().host) : Json()},
               {"pid", finding.process ? Json(finding.process->identity().pid) : Json()},
               {"job", job},
               {"comm", hex(finding.comm->hash)},
               {"summary", finding.summary},
               {"evidence", finding.evidence},
               {"check_next", finding.next},
               {"cost_share", finding.cost_share},
               {"cost_ns", std::llround(finding.cost_ns)},
               {"suspects", finding.suspects}};
  for (const auto& [key, fact] : finding.facts)
    json[key] = std::visit([](const auto& value) { return Json(value); }, fact);
  return json;
}

Json operations_json(const Job& job) {
  Json rows = Json::array();
  for (const OperationRow& row : operation_rows(job)) {
    std::string sources;
    for (const Source source : row.sources) sources += words(sources.empty() ? "" : ",", text_of(source));
    rows.push_back({{"function", text_of(row.function)},
                    {"bytes", row.bytes},
                    {"size_is_class", row.size_is_class},
                    {"ranks", row.ranks},
                    {"count", row.count},
                    {"p50_ns", or_null(row.p50)},
                    {"p99_ns", or_null(row.p99)},
                    {"busbw_gbs", or_null(row.bus_bandwidth)},
                    {"duration_source", sources.empty() ? text_of(Source::kEnqueueOnly) : sources}});
  }
  return rows;
}

Json links_json(const Job& job) {
  Json rows = Json::array();
  for (const LinkRow& row : link_rows(job))
    rows.push_back({{"sender", row.sender},
                    {"receiver", row.receiver},
                    {"channel", row.channel},
                    {"messages", row.messages},
                    {"bytes", std::llround(row.bytes)},
                    {"wire_ns", std::llround(row.wire)},
                    {"gbs", row.bytes / row.wire}});
  return rows;
}

Json waits_json(const Job& job) {
  Json rows = Json::array();
  const WaitTotals totals = total_waits(job);
  for (const bool sends : {true, false}) {
    const double all = std::accumulate(totals[sends].begin(), totals[sends].end(), 0.0);
    for (const Wait wait : waits_of_step(sends))
      if (all > 0)
        rows.push_back({{"direction", sends ? "send" : "recv"},
                        {"wait", text_of(wait)},
                        {"share", totals[sends][wait] / all}});
  }
  return rows;
}

Json steps_json(const Job& job) {
  Json rows = Json::array();
  for (const StepRow& row : step_rows(job))
    rows.push_back({{"step", row.step},
                    {"ranks", row.ranks},
                    {"duration_ns", std::llround(row.duration)},
                    {"communication_ns", std::llround(row.communication)},
                    {"latest_rank", row.latest ? Json(row.latest->number) : Json()},
                    {"late_ns", row.latest ? Json(std::llround(row.lateness)) : Json()}});
  return rows;
}

Json rails_json(const Job& job) {
  Json rows = Json::array();
  for (const auto& [rank, nic, rail, slowness] : rail_rows(job)) {
    const Capture& process = rank->process->identity();
    rows.push_back({{"rank", rank->number >= 0 ? Json(rank->number) : Json()},
                    {"host", process.host},
                    {"pid", process.pid},
                    {"nic", nic},
                    {"link_mbps", rail.link_mbps != 0 ? Json(rail.link_mbps) : Json()},
                    {"operations", rail.operations},
                    {"sent_bytes", rail.sent_bytes},
                    {"errors", rail.errors},
                    {"retried", rail.retried},
                    {"slowness", or_null(slowness)}});
  }
  return rows;
}

Json exposure_json(const Job& job) {
  Json rows = Json::array();
  for (const auto& [rank, exposure] : exposure_rows(job))
    rows.push_back({{"rank", rank},
                    {"device", exposure.device},
                    {"communication_ns", std::llround(exposure.communication)},
                    {"exposed_ns", std::llround(exposure.exposed)}});
  return rows;
}

Json heat_map_json(const Job& job) {
  const HeatMap map = lateness_over_time(job);
  Json rows = Json::array();
  for (const auto& [rank, shares] : map.rows) {
    std::vector<long> percent;
    for (const double share : shares) percent.push_back(std::lround(share * 100));
    rows.push_back({{"rank", rank}, {"percent", percent}});
  }
  return {{"length_ns", map.length}, {"rows", rows}};
}

Json job_json(const Job& job, bool with_heat_map) {
  std::set<std::string> hosts;
  std::set<std::string> files;
  for (const Process& process : job.processes) {
    hosts.insert(process.identity().host);
    for (const Capture* capture : process.captures) files.insert(capture->path);
  }
  Json json = {{"name", job.name},
               {"start_unix_ns", job.processes.front().identity().process_start},
               {"ranks", job.ranks.size()},
               {"missing_ranks", job.missing_ranks()},
               {"hosts", hosts.size()},
               {"files", files.size()},
               {"from_samples", job.is_sampled()},
               {"operations", operations_json(job)},
               {"links", links_json(job)},
               {"waits", waits_json(job)},
               {"steps", steps_json(job)},
               {"rails", rails_json(job)},
               {"exposed_communication", exposure_json(job)}};
  if (with_heat_map) json["lateness"] = heat_map_json(job);
  return json;
}

}  // namespace

Json make_report(const std::deque<Job>& jobs, bool with_heat_map) {
  std::vector<std::pair<Finding, std::size_t>> findings;
  Json cannot_tell = Json::array(), described = Json::array();
  for (const Job& job : jobs) {
    // Launchers and data loaders inherit RINGSIDE_TRACE.
    if (job.comms.empty() && jobs.size() > 1 && rail_rows(job).empty()) continue;
    Verdict verdict = judge(job);
    for (Finding& finding : verdict.findings) findings.emplace_back(std::move(finding), described.size());
    for (const std::string& doubt : verdict.cannot_tell)
      cannot_tell.push_back({{"job", described.size()}, {"text", "Can't tell " + doubt}});
    described.push_back(job_json(job, with_heat_map));
  }
  std::ranges::stable_sort(findings, std::greater(),
                           [](const auto& entry) { return entry.first.cost_share; });
  Json report = {{"findings", Json::array()}, {"cannot_tell", cannot_tell}, {"jobs", std::move(described)}};
  for (const auto& [finding, job] : findings) report["findings"].push_back(finding_json(finding, job));
  return report;
}

}  // namespace ringside::cli
