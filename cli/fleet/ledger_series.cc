#include "cli/fleet/ledger_series.h"

#include <cmath>
#include <future>

#include "analysis/ledger/ranking.h"
#include "analysis/text/phrases.h"
#include "common/base/kernel_file.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

using namespace analysis;

// Copies of a series, as from two Prometheus servers, differ only in other labels than these.
constexpr std::string_view kOfAccount = "job_id, user, gpus, counted_from",
                           kOfBlame =
                               "kind, host, peer_host, gpu, gpu_index, gpu_pci, nic, switch, rank, blames";
constexpr Nanos kParts = 84;
// A counter is taken to begin at zero if it has no sample for this long before.
constexpr Nanos kLongestScrapeGap = 3600 * kSecond;
// The ports' paces are read for as long a time as has this many hours of hosts, which bounds the query.
constexpr std::size_t kHostHoursOfPaces = 12'500;

Nanos time_in(double unix_seconds) {
  return std::llround(std::clamp(unix_seconds, 0.0, 9e9) * 1000) * kMillisecond;
}

int number_or(int otherwise, std::string_view text) {
  return static_cast<int>(leading_number(text).value_or(otherwise));
}

JobName job_name_of(const Series& series) { return {series.label("job_id"), series.label("user")}; }

Account account_of(const Series& series) {
  return {job_name_of(series), leading_number(series.label("gpus")).value_or(0),
          time_in(std::strtod(series.label("counted_from").c_str(), nullptr))};
}

Blame blame_in(const Series& series) {
  Part part{series.label("host"), series.label("peer_host"), std::nullopt, series.label("nic"),
            series.label("switch")};
  if (const std::string uuid = series.label("gpu"); !uuid.empty())
    part.gpu = {uuid, number_or(0, series.label("gpu_index")), series.label("gpu_pci")};
  return {series.label("kind"), part, number_or(-1, series.label("rank")),
          part.is_named() && series.label("blames") != "job"};
}

// A counter that has fallen was reset.
double growth(double before, double after) { return std::max(after < before ? after : after - before, 0.0); }

class LedgerReader {
 public:
  LedgerReader(const Prometheus& database, Period period)
      : database_(database),
        step_(std::max<Nanos>(period.length() / kParts / kMillisecond, 1) * kMillisecond) {
    const Nanos end = period.end / kMillisecond * kMillisecond;
    ledger_.period = ledger_.paces_of = {end - kParts * step_, end};
  }

  Ledger read(const std::string& host) && {
    ledger_.is_kept = !latest("ringside_watch_jobs", "").empty();
    const auto names_it = [&](std::string_view label) {
      const std::string pattern = "(?i)" + regex_of_any({short_host_name(host)}) + "([.].*)?";
      return !latest(fmt::format("{}{{{}=~{}}}", kLost.name, label, string_literal(pattern)), "").empty();
    };
    if (host.empty() || names_it("host") || names_it("peer_host")) {
      auto judged = std::async([this] { read_judged(); });
      auto paces = std::async([this, &host] { read_hosts_and_paces(host.empty()); });
      read_lost();
      read_clean();
      judged.get();
      paces.get();
    }
    ledger_.is_kept |= !ledger_.judged.empty();
    ledger_.warnings = database_.take_warnings();
    return std::move(ledger_);
  }

 private:
  static std::string last_within(Nanos time, std::string_view selector, std::string_view labels) {
    return fmt::format("max by ({}) (last_over_time({}[{}]))", labels, selector, duration_literal(time));
  }

  // In the period.
  std::vector<Series> latest(std::string_view selector, std::string_view labels) const {
    return database_.query(last_within(ledger_.period.length(), selector, labels), ledger_.period.end);
  }

  void read_judged() {
    std::map<Account, double> before;
    for (const Series& series :
         database_.query(last_within(kLongestScrapeGap, kJudged.name, kOfAccount), ledger_.period.start))
      before[account_of(series)] = series.value();
    std::set<JobName> seen;
    std::set<std::string> with_several;
    for (const Series& series : latest(kJudged.name, kOfAccount)) {
      const Account account = account_of(series);
      ledger_.judged[account].amount = growth(before[account], series.value());
      if (!seen.insert(account.job).second) with_several.insert(account.job.name);
    }
    if (with_several.empty()) return;
    for (const Series& series : latest(
             fmt::format("{}{{job_id=~{}}}", kJudgedUntil.name, string_literal(regex_of_any(with_several))),
             kOfAccount))
      ledger_.judged[account_of(series)].until = time_in(series.value());
  }

  void read_lost() {
    const std::string labels = fmt::format("{}, {}", kOfAccount, kOfBlame);
    std::map<std::pair<Account, Blame>, Nanos> last_times;
    for (const Series& series : latest(kLastLost.name, labels))
      last_times[{account_of(series), blame_in(series)}] = time_in(series.value());
    const Period period = ledger_.period;
    for (const Series& series :
         database_.query(last_within(step_ + kLongestScrapeGap, kLost.name, labels), period, step_)) {
      Ledger::Lost lost{account_of(series), blame_in(series), std::vector<double>(kParts), 0};
      // It is new, or has grown. A crash may cost nothing.
      double before = 0;
      for (const Series::Point& point : series.points) {
        const Nanos part = std::min((point.time - period.start + step_ / 2) / step_, kParts) - 1;
        if (part >= 0 && (point.value != before || &point == &series.points.front())) {
          lost.amounts[part] += growth(before, point.value);
          lost.last = point.time;
        }
        before = point.value;
      }
      if (lost.last == 0) continue;
      if (const auto exact = last_times.find({lost.account, lost.blame}); exact != last_times.end())
        lost.last = exact->second;
      ledger_.lost.push_back(std::move(lost));
    }
  }

  void read_clean() {
    std::set<std::string> hosts;
    for (const Ledger::Lost& lost : ledger_.lost)
      if (lost.blame.is_against_part) hosts.insert({lost.blame.part.host, lost.blame.part.peer_host});
    hosts.erase("");
    if (hosts.empty()) return;
    const std::string expression = fmt::format(
        "min by (job_id, user, host, gpu_indexes, network) (min_over_time({}{{host=~{}}}[{}]))",
        kCleanSince.name, string_literal(regex_of_any(hosts)), duration_literal(ledger_.period.length()));
    for (const Series& series : database_.query(expression, ledger_.period.end)) {
      UsedHost host{.machine = series.label("host"), .uses_network = series.label("network") == "true"};
      const std::string indexes = series.label("gpu_indexes");
      for (std::string_view rest = indexes; !rest.empty();)
        host.gpus.insert(number_or(0, take_until(",", rest)));
      ledger_.clean.push_back({job_name_of(series), std::move(host), time_in(series.value())});
    }
  }

  void read_hosts_and_paces(bool wants_paces) {
    const Nanos end = ledger_.period.end;
    for (const Series& series : database_.query(
             fmt::format("count({})", last_within(kLongestScrapeGap, "ringside_agent_info", "host")), end))
      ledger_.hosts = static_cast<std::size_t>(std::max(series.value(), 0.0));
    if (!wants_paces) return;
    const auto hours = static_cast<Nanos>(std::max<std::size_t>(kHostHoursOfPaces / (ledger_.hosts + 1), 1));
    ledger_.paces_of.start = std::max(ledger_.period.start, end - hours * 3600 * kSecond);
    const std::string expression = fmt::format(
        "avg by (job_id, user, host, nic) (avg_over_time(ringside_wire_seconds_per_byte[{}])) > 0",
        duration_literal(ledger_.paces_of.length()));
    for (const Series& series : database_.query(expression, end))
      ledger_.paces.push_back(
          {job_name_of(series), series.label("host"), series.label("nic"), series.value()});
  }

  const Prometheus& database_;
  const Nanos step_;
  Ledger ledger_;
};

}  // namespace

Labels labels_of(const Account& account) {
  return {{"job_id", label_text(account.job.name)},
          {"user", label_text(account.job.user)},
          {"gpus", std::to_string(account.gpus)},
          {"counted_from", seconds_text(account.counted_from)}};
}

Labels labels_of(const Blame& blame) {
  const Part& part = blame.part;
  const Gpu gpu = part.gpu.value_or(Gpu());
  return {{"kind", blame.kind},
          {"host", label_text(part.host)},
          {"peer_host", label_text(part.peer_host)},
          {"gpu", label_text(gpu.uuid)},
          {"gpu_index", part.gpu ? std::to_string(gpu.index) : ""},
          {"gpu_pci", label_text(gpu.pci)},
          {"nic", label_text(part.nic)},
          {"switch", label_text(part.shared_switch)},
          {"rank", blame.rank >= 0 ? std::to_string(blame.rank) : ""},
          {"blames", blame.is_against_part ? "part" : "job"}};
}

Labels labels_of(const JobName& job, const UsedHost& clean) {
  std::vector<std::string> indexes;
  indexes.reserve(clean.gpus.size());
  for (const int index : clean.gpus) indexes.push_back(std::to_string(index));
  return {{"job_id", label_text(job.name)},
          {"user", label_text(job.user)},
          {"host", label_text(clean.machine)},
          {"gpu_indexes", joined(indexes, ",")},
          {"network", clean.uses_network ? "true" : "false"}};
}

std::map<std::string, Nanos> ends_of_counts(const Prometheus& database, Period period) {
  std::map<std::string, Nanos> ends;
  for (const Series& series :
       database.query(fmt::format("max by (job_id) (max_over_time({}[{}]))", kJudgedUntil.name,
                                  duration_literal(period.length())),
                      period.end))
    ends[series.label("job_id")] = time_in(series.value());
  return ends;
}

Ledger read_ledger(const Prometheus& database, Period period, const std::string& host) {
  return LedgerReader(database, period).read(host);
}

}  // namespace ringside::cli
