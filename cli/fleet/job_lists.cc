#include "cli/fleet/job_lists.h"

#include <fmt/core.h>

#include <cmath>

#include "cli/fleet/hosts.h"

namespace ringside::cli {
namespace {

constexpr Nanos kLongestLookBack = 7 * 24 * 3600 * kSecond, kScrapeMargin = 300 * kSecond;

constexpr const char* kLooksWrong =
    "max by (job_id) (ringside_oldest_open_operation_age_seconds > 5 or ringside_heartbeat_age_seconds > 5)"
    " or max by (job_id) (ringside_step_seconds > 1.05 * min_over_time(ringside_step_seconds[1h]))"
    " or max by (job_id) (rate(ringside_blocked_seconds_total[2m]))"
    " - min by (job_id) (rate(ringside_blocked_seconds_total[2m])) > 0.08";

}  // namespace

std::vector<std::string> hosts_from(const Prometheus& database, const Question& question) {
  const Nanos until = std::min(question.period.end + kScrapeMargin, unix_now());
  const Nanos span = std::clamp<Nanos>(until - question.period.start, 0, kLongestLookBack) + kScrapeMargin;
  const std::string selector = question.job ? "{job_id=" + string_literal(*question.job) + "}" : "";
  std::string list;
  for (const Series& series :
       database.query(fmt::format("count by (instance) (last_over_time(ringside_running{}[{}]))", selector,
                                  duration_literal(span)),
                      until))
    list += series.label("instance") + ",";
  return hosts_in(list);
}

std::map<std::string, ListedJob> jobs_in(const Prometheus& database) {
  std::map<std::string, ListedJob> jobs;
  for (const bool is_running : {true, false}) {
    for (const Series& series : database.query(
             fmt::format("count by (job_id, instance) (ringside_running == {:d})", is_running), unix_now())) {
      ListedJob& job = jobs[series.label("job_id")];
      for (std::string& host : hosts_in(series.label("instance"))) job.hosts.insert(std::move(host));
      job.is_running |= is_running;
      if (!is_running) job.endings += std::llround(series.value());
    }
  }
  return jobs;
}

std::set<std::string> jobs_that_look_wrong(const Prometheus& database) {
  std::set<std::string> jobs;
  for (const Series& series : database.query(kLooksWrong, unix_now())) jobs.insert(series.label("job_id"));
  return jobs;
}

}  // namespace ringside::cli
