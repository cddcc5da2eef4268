#include "analysis/render/fleet.h"

#include "analysis/text/phrases.h"
#include "cli/fleet/ledger_series.h"
#include "cli/io/output.h"
#include "cli/io/output_file.h"
#include "cli/options/commands.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr Nanos kDefaultLedgerPeriod = 7 * 24 * 3600 * kSecond;

// A health check takes hosts out by this, so a doubt gives no list.
void print_exclude_list(const analysis::FleetReport& report) {
  if (!report.is_kept)
    throw std::runtime_error("that database has no scrape of `ringside watch` from that time");
  if (!report.warnings.empty())
    throw std::runtime_error("the database's answer may be partial: " + report.warnings.front());
  std::set<std::string> hosts;
  for (const analysis::HostRecord& record : report.hosts) {
    // A job can claim any name, and this goes into a command line.
    const auto is_plain = [](unsigned char letter) {
      return std::isalnum(letter) || letter == '-' || letter == '_' || letter == '.';
    };
    if (record.state == analysis::HostRecord::State::kStaysOut && std::ranges::all_of(record.host, is_plain))
      hosts.insert(analysis::short_host_name(record.host));
  }
  print_line(joined({hosts.begin(), hosts.end()}, ","));
}

}  // namespace

int rank_fleet(const RankingOptions& options) {
  const Nanos end = std::min(options.to, unix_now());
  const analysis::Period period{std::max<Nanos>(options.from.value_or(end - kDefaultLedgerPeriod), 0), end};
  if (period.length() <= 0) throw std::runtime_error("--from must be in the past, and before --to");
  const std::string host(trimmed(options.host));
  const analysis::Ledger ledger = read_ledger(Prometheus(options.fleet), period, host);
  const double most_out = options.most_out.is_share
                              ? options.most_out.amount * static_cast<double>(ledger.hosts)
                              : options.most_out.amount;
  analysis::FleetReport report = analysis::rank_fleet(ledger, static_cast<std::size_t>(most_out + 1e-9));
  if (!host.empty()) keep_to_host(host, options.repaired, report);
  if (options.lists_hosts) {
    print_exclude_list(report);
  } else {
    print_rendered(options.json ? fleet_json(report) + "\n" : fleet_text(report));
  }
  if (!options.html.empty()) {
    OutputFile page(options.html, {});
    page.write(fleet_html(report));
    page.commit();
  }
  if (options.fail_on.empty()) return kDone;
  // The clean jobs may be what is missing.
  if (!report.is_whole()) return kCannotTell;
  return std::ranges::count(report.hosts, analysis::HostRecord::State::kStaysOut,
                            &analysis::HostRecord::state) > 0
             ? kFound
             : kDone;
}

}  // namespace ringside::cli
