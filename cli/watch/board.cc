#include "cli/watch/board.h"

#include "analysis/render/wording.h"
#include "cli/fleet/client.h"
#include "cli/io/families.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// A finding near its threshold comes and goes, and would flap.
constexpr int kRoundsToClear = 3;

constexpr Metric kFinding{"ringside_finding", kGauge, "1 for each finding in a running job."},
    kFindingCost{"ringside_finding_cost_ratio", kGauge, "The share of the job's recent time that it costs."},
    kSilentHost{"ringside_watch_silent_host", kGauge,
                "1 for each agent that gave no answer in the last round."},
    kWatchedJobs{"ringside_watch_jobs", kGauge, "Running jobs in this shard."},
    kWatchRounds{"ringside_watch_rounds_total", kCounter, "Rounds of asking."};

std::string html_text(std::string_view text) {
  std::string escaped;
  for (const char letter : label_text(text))
    escaped += std::string_view("<>&\"'").find(letter) == std::string_view::npos
                   ? std::string(1, letter)
                   : fmt::format("&#{};", int{letter});
  return escaped;
}

// Which end of one slow link is at fault is not known.
std::string peer_host_of(const analysis::Finding& finding) {
  const auto* link = finding.as<analysis::SlowLink>();
  return link && link->scope == analysis::SlowLink::Scope::kLink ? label_text(link->receiver.host) : "";
}

// Fewer than three stops may be the first of a checkpoint's.
std::string pattern_of(const analysis::Finding& finding) {
  const auto* stall = finding.as<analysis::Stall>();
  if (!stall) return "";
  return stall->recurs_with_steps ? "with_steps" : stall->stops.size() < 3 ? "few" : "repeated";
}

std::string report_path(const std::string& job) { return "report?job=" + url_encoded(job); }

}  // namespace

void Board::set_url(std::string url) {
  while (url.ends_with('/')) url.pop_back();
  const std::lock_guard lock(mutex_);
  url_ = std::move(url);
}

bool Board::post(const std::string& job, const std::vector<const analysis::Finding*>& findings) {
  const std::lock_guard lock(mutex_);
  std::map<Key, Posted>& own = jobs_[job];
  for (auto& [key, posted] : own) ++posted.rounds_unseen;
  bool has_new = false;
  for (const analysis::Finding* finding : findings) {
    const auto [place, is_new] = own.try_emplace(
        {std::string(finding->kind()), label_text(finding->rank.host), peer_host_of(*finding)});
    Posted& posted = place->second;
    if (is_new || posted.rounds_unseen > 0)
      posted = {wording_of(*finding).summary, pattern_of(*finding), finding->cost_share,
                is_new ? finding->period.start : posted.since};
    has_new |= is_new;
  }
  std::erase_if(own, [](const auto& entry) { return entry.second.rounds_unseen >= kRoundsToClear; });
  if (own.empty()) jobs_.erase(job);
  return has_new;
}

void Board::end_round(const std::set<std::string>& running, std::set<std::string> silent_hosts) {
  const std::lock_guard lock(mutex_);
  std::erase_if(jobs_, [&](const auto& entry) { return !running.contains(entry.first); });
  silent_hosts_ = std::move(silent_hosts);
  running_ = running.size();
  ++rounds_;
}

void Board::note_failed_round() {
  const std::lock_guard lock(mutex_);
  ++failed_rounds_;
}

bool Board::has_findings(const std::string& job) const {
  const std::lock_guard lock(mutex_);
  return jobs_.contains(job);
}

std::vector<prometheus::MetricFamily> Board::Collect() const {
  const std::lock_guard lock(mutex_);
  Families families;
  for (const auto& [job, findings] : jobs_) {
    for (const auto& [key, posted] : findings) {
      const Labels labels{{"job_id", label_text(job)}, {"kind", key.kind},
                          {"host", key.host},          {"peer_host", key.peer_host},
                          {"pattern", posted.pattern}, {"report", label_text(url_ + "/" + report_path(job))}};
      families.add(kFinding, labels, 1);
      families.add(kFindingCost, labels, posted.cost_share);
    }
  }
  for (const std::string& host : silent_hosts_) families.add(kSilentHost, {{"host", label_text(host)}}, 1);
  families.add(kWatchedJobs, {}, static_cast<double>(running_));
  families.add(kWatchRounds, {{"result", "done"}}, static_cast<double>(rounds_));
  families.add(kWatchRounds, {{"result", "failed"}}, static_cast<double>(failed_rounds_));
  return std::move(families).take();
}

std::string Board::page() const {
  const std::lock_guard lock(mutex_);
  std::string items;
  for (const auto& [job, findings] : jobs_)
    for (const auto& [key, posted] : findings)
      items += fmt::format("<li><a href=\"{}\">Job {}</a>, since {}: {}.</li>\n", report_path(job),
                           html_text(job.empty() ? "with no name" : job), date_and_time_text(posted.since),
                           html_text(posted.summary));
  for (const std::string& host : silent_hosts_)
    items += fmt::format("<li>The agent on {} does not answer.</li>\n", html_text(host));
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta http-equiv=\"refresh\" "
      "content=\"10\">"
      "<title>Ringside</title>\n<body style=\"font-family: sans-serif\"><h1>{} of {} with a "
      "finding</h1>\n<ul>\n{}</ul></body></html>\n",
      jobs_.size(), count_of(running_, "running job"), items);
}

}  // namespace ringside::cli
