#include "cli/watch/board.h"

#include "analysis/ledger/losses.h"
#include "analysis/render/wording.h"
#include "cli/fleet/client.h"
#include "cli/host/users.h"
#include "cli/watch/kept_reports.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// A finding near its threshold comes and goes, and would flap.
constexpr int kRoundsToClear = 3;
// Long enough for a scrape, and for an alert's wait.
constexpr Nanos kHeldAfterEnd = 300 * kSecond;
// A host may never come back.
constexpr Nanos kLongestStale = 24 * 3600 * kSecond;

constexpr Metric kFinding{"ringside_finding", kGauge,
                          "1 for each finding in a job that runs, or has just ended."},
    kFindingStale{"ringside_finding_stale", kGauge,
                  "1 if the last round could not have shown it, and it is held."},
    kFindingCost{"ringside_finding_cost_ratio", kGauge, "The share of the job's recent time that it costs."},
    kFindingInfo{"ringside_finding_info", kGauge, "1, with its cause and what to check, for alerts."},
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

// Fewer than three stops may be the first of a checkpoint's.
std::string pattern_of(const analysis::Finding& finding) {
  const auto* stall = finding.as<analysis::Stall>();
  if (!stall) return checkpoint_behind(finding) ? "checkpoint" : "";
  return stall->recurs_with_steps ? "with_steps" : stall->count() < 3 ? "few" : "repeated";
}

// Of those that count as one, the worst comes last.
std::vector<analysis::Report::JobsFinding> findings_to_post(const analysis::Report& report) {
  std::vector<analysis::Report::JobsFinding> all = report.findings();
  std::erase_if(all, [](const analysis::Report::JobsFinding& one) {
    return one.finding->as<analysis::Hang>() && one.finding->period.length() < analysis::kLeastHang;
  });
  std::ranges::reverse(all);
  return all;
}

std::vector<int> ranks_that_show(const analysis::Finding& finding, const analysis::JobReport& report) {
  const auto* hang = finding.as<analysis::Hang>();
  const std::vector<int>& ranks = hang ? hang->waiting : finding.suspects;
  return ranks.empty() ? report.coverage.ranks : ranks;
}

std::string report_path(const std::string& job, const std::string& id) {
  return fmt::format("report?job={}&finding={}", url_encoded(job), id);
}

}  // namespace

void Board::set_url(std::string url) {
  while (url.ends_with('/')) url.pop_back();
  const std::lock_guard lock(mutex_);
  url_ = std::move(url);
}

std::pair<Board::Posted&, bool> Board::add(const std::string& job, const analysis::Finding& finding,
                                           const analysis::JobReport& report) {
  const analysis::Part part = blame_of(finding).part;
  const auto [place, is_new] =
      jobs_[job].try_emplace({report.user, std::string(finding.kind()), label_text(part.host),
                              label_text(part.peer_host), label_text(part.shared_switch)});
  Posted& posted = place->second;
  const analysis::Wording wording = wording_of(finding);
  posted = {.id = is_new ? finding_id(report, finding) : posted.id,
            .user_name = is_new ? label_text(user_name(report.user)) : posted.user_name,
            .summary = wording.summary,
            .pattern = pattern_of(finding),
            .cause = label_text(cause_text(finding)),
            .check_next = label_text(wording.check_next),
            .cost_share = finding.cost_share,
            .since = is_new ? finding.period.start : posted.since,
            .ranks = ranks_that_show(finding, report),
            .confirmed = unix_now()};
  return {posted, is_new};
}

bool Board::post(const std::string& job, const analysis::Report& report) {
  const std::lock_guard lock(mutex_);
  std::map<Key, Posted>& own = jobs_[job];
  for (auto& [key, posted] : own) {
    if (posted.held_until != 0) continue;
    posted.is_stale =
        report.jobs.empty() ||
        !would_have_shown_on(posted.ranks, key.kind, report.jobs.back().coverage, report.jobs.back().verdict);
    if (!posted.is_stale) ++posted.rounds_unseen;
  }
  bool has_new = false;
  for (const auto& [index, finding] : findings_to_post(report)) {
    const analysis::JobReport& own_report = report.jobs[index];
    // What ended an earlier attempt stands as if the job had ended.
    if (own_report.attempt && !own_report.is_running()) {
      if (finding->is_fatal())
        add(job, *finding, own_report).first.held_until = monotonic_now() + kHeldAfterEnd;
    } else {
      has_new |= add(job, *finding, own_report).second;
    }
  }
  std::erase_if(own, [](const auto& entry) {
    const Posted& posted = entry.second;
    return posted.rounds_unseen >= kRoundsToClear ||
           (posted.is_stale && unix_now() - posted.confirmed > kLongestStale);
  });
  return has_new;
}

void Board::post_last(const std::string& job, const analysis::Report& report) {
  const std::lock_guard lock(mutex_);
  for (const auto& [index, finding] : findings_to_post(report))
    if (finding->is_fatal())
      add(job, *finding, report.jobs[index]).first.held_until = monotonic_now() + kHeldAfterEnd;
  std::erase_if(jobs_[job], [](const auto& entry) { return entry.second.held_until == 0; });
}

void Board::end_round(std::size_t running_jobs, std::set<std::string> silent_hosts) {
  const std::lock_guard lock(mutex_);
  for (auto& [job, findings] : jobs_)
    std::erase_if(findings, [now = monotonic_now()](const auto& entry) {
      return entry.second.held_until != 0 && entry.second.held_until < now;
    });
  std::erase_if(jobs_, [](const auto& entry) { return entry.second.empty(); });
  silent_hosts_ = std::move(silent_hosts);
  running_ = running_jobs;
  ++rounds_;
}

void Board::note_failed_round() {
  const std::lock_guard lock(mutex_);
  for (auto& [job, findings] : jobs_)
    for (auto& [key, posted] : findings) posted.is_stale = posted.held_until == 0;
  ++failed_rounds_;
}

bool Board::has_findings(const std::string& job) const {
  const std::lock_guard lock(mutex_);
  return jobs_.contains(job) &&
         std::ranges::any_of(jobs_.at(job), [](const auto& entry) { return entry.second.held_until == 0; });
}

void Board::collect(Families& families) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [job, findings] : jobs_) {
    for (const auto& [key, posted] : findings) {
      const Labels report{{"report", label_text(url_ + "/" + report_path(job, posted.id))}};
      const Labels labels =
          Labels{{"job_id", label_text(job)}, {"user", posted.user_name},   {"kind", key.kind},
                 {"host", key.host},          {"peer_host", key.peer_host}, {"switch", key.shared_switch},
                 {"pattern", posted.pattern}} +
          report;
      // Apart from the rest, as an alert begins anew when its labels change.
      families.add(kFindingInfo, report + Labels{{"cause", posted.cause}, {"check", posted.check_next}}, 1);
      families.add(kFinding, labels, 1);
      families.add(kFindingStale, labels, posted.is_stale);
      families.add(kFindingCost, labels, posted.cost_share);
    }
  }
  for (const std::string& host : silent_hosts_) families.add(kSilentHost, {{"host", label_text(host)}}, 1);
  families.add(kWatchedJobs, {}, static_cast<double>(running_));
  families.add(kWatchRounds, {{"result", "done"}}, static_cast<double>(rounds_));
  families.add(kWatchRounds, {{"result", "failed"}}, static_cast<double>(failed_rounds_));
}

std::string Board::page(std::optional<uid_t> owner) const {
  const std::lock_guard lock(mutex_);
  std::string items;
  std::set<std::string> running_with_findings;
  for (const auto& [job, findings] : jobs_) {
    for (const auto& [key, posted] : findings) {
      if (owner.value_or(key.user) != key.user) continue;
      const std::string state =
          posted.held_until != 0 ? " The job has ended."
          : posted.is_stale
              ? " Stale: no round since " + date_and_time_text(posted.confirmed) + " has confirmed it."
              : "";
      items +=
          fmt::format("<li><a href=\"{}\">Job {}</a>, since {}: {}.{}</li>\n",
                      html_text(report_path(job, posted.id)), html_text(job.empty() ? "with no name" : job),
                      date_and_time_text(posted.since), html_text(posted.summary), state);
      if (posted.held_until == 0) running_with_findings.insert(job);
    }
  }
  for (const std::string& host : silent_hosts_)
    if (!owner) items += fmt::format("<li>The agent on {} does not answer.</li>\n", html_text(host));
  return fmt::format(
      "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta http-equiv=\"refresh\" "
      "content=\"10\">"
      "<title>Ringside</title>\n<body style=\"font-family: sans-serif\"><h1>{} of {} with a "
      "finding</h1>\n<ul>\n{}</ul></body></html>\n",
      running_with_findings.size(), owner ? "your running jobs" : count_of(running_, "running job"), items);
}

}  // namespace ringside::cli
