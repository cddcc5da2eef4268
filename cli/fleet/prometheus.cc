#include "cli/fleet/prometheus.h"

#include <fmt/core.h>
#include <simdjson.h>

#include "cli/fleet/client.h"
#include "cli/fleet/hosts.h"
#include "cli/io/families.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kLargestResult = 256 << 20;
constexpr Nanos kLongestLookBack = 7 * 24 * 3600 * kSecond, kScrapeMargin = 300 * kSecond;

constexpr const char* kLooksWrong =
    "max by (job_id) (ringside_oldest_open_operation_age_seconds > 5 or ringside_heartbeat_age_seconds > 5)"
    " or max by (job_id) (ringside_step_seconds > 1.05 * min_over_time(ringside_step_seconds[1h]))"
    " or max by (job_id) (rate(ringside_blocked_seconds_total[2m]))"
    " - min by (job_id) (rate(ringside_blocked_seconds_total[2m])) > 0.08";

struct Series {
  std::string job, instance;
  std::int64_t count = 0;
};

std::vector<Series> query(const FleetOptions& options, const std::string& expression, Nanos time) try {
  std::string base(trimmed(options.prometheus));
  while (base.ends_with('/')) base.pop_back();
  const std::string body = fetch({.url = fmt::format("{}/api/v1/query?time={}&query={}", base,
                                                     time / kSecond + 1, url_encoded(expression)),
                                  .tls_ca = options.tls_ca,
                                  .timeout = options.timeout,
                                  .most_bytes = kLargestResult});
  simdjson::dom::parser parser;
  simdjson::dom::array results;
  if (parser.parse(body)["data"]["result"].get(results))
    throw std::runtime_error("its answer is not the result of a query");
  std::vector<Series> found;
  for (const simdjson::dom::element series : results) {
    const auto label = [&](const char* name) {
      std::string_view text;
      return series["metric"][name].get(text) ? std::string() : std::string(text);
    };
    const char* value = nullptr;
    found.push_back({label("job_id"), label("instance"),
                     series["value"].at(1).get(value) ? 0 : std::strtoll(value, nullptr, 10)});
  }
  return found;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(std::string("cannot query --prometheus: ") + error.what());
}

std::string as_string_literal(const std::string& text) {
  std::string literal;
  for (const char letter : label_text(text))
    literal.append(letter == '"' || letter == '\\', '\\').push_back(letter);
  return '"' + literal + '"';
}

}  // namespace

std::vector<std::string> hosts_from_prometheus(const FleetOptions& options, const Question& question) {
  const Nanos until = std::min(question.period.end + kScrapeMargin, unix_now());
  const Nanos span = std::clamp<Nanos>(until - question.period.start, 0, kLongestLookBack) + kScrapeMargin;
  const std::string selector = question.job ? "{job_id=" + as_string_literal(*question.job) + "}" : "";
  std::string list;
  for (const Series& series :
       query(options,
             fmt::format("count by (instance) (last_over_time(ringside_running{}[{}s]))", selector,
                         span / kSecond),
             until))
    list += series.instance + ",";
  return hosts_in(list);
}

std::map<std::string, ListedJob> jobs_in_prometheus(const FleetOptions& options) {
  std::map<std::string, ListedJob> jobs;
  for (const bool is_running : {true, false}) {
    for (const Series& series :
         query(options, fmt::format("count by (job_id, instance) (ringside_running == {:d})", is_running),
               unix_now())) {
      ListedJob& job = jobs[series.job];
      for (std::string& host : hosts_in(series.instance)) job.hosts.insert(std::move(host));
      job.is_running |= is_running;
      if (!is_running) job.endings += series.count;
    }
  }
  return jobs;
}

std::set<std::string> jobs_that_look_wrong(const FleetOptions& options) {
  std::set<std::string> jobs;
  for (const Series& series : query(options, kLooksWrong, unix_now())) jobs.insert(series.job);
  return jobs;
}

}  // namespace ringside::cli
