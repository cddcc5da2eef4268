#include <unistd.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "analysis/text/phrases.h"
#include "analysis/text/table.h"
#include "cli/host/activity.h"
#include "cli/io/output.h"
#include "cli/io/screen.h"
#include "cli/options/commands.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/map/places.h"

namespace ringside::cli {
namespace {

constexpr int kTopHeadLines = 2;
constexpr std::size_t kTopColumns = 80;

std::optional<double> ratio_of(double part, double whole) {
  return whole > 0 ? std::optional(part / whole) : std::nullopt;
}

std::optional<double> share_of(const ActivitySums& sums, Wait wait) {
  return ratio_of(sums.waits[wait], std::accumulate(sums.waits.begin(), sums.waits.end(), 0.0));
}

Json activity_json(const ActivityRow& row) {
  const ActivitySums& sums = row.sums;
  const auto known = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  Json json = {{"host", text_of(row.process.host)},
               {"pid", row.process.pid},
               {"job", text_of(row.process.job)},
               {"rank", row.process.rank},
               {"comm", hex(row.comm)},
               {"comm_name", row.comm_name},
               {"comm_rank", row.comm_rank},
               {"paused", row.paused},
               {"seconds", row.seconds},
               {"samples", sums.samples},
               {"operations_per_second", sums.operations / row.seconds},
               {"sent_gbs", sums.network_bytes / row.seconds / 1e9},
               {"busbw_gbs", known(ratio_of(sums.bus_bytes, sums.bus_duration))},
               {"mean_ns", known(ratio_of(sums.duration, sums.timed_operations))},
               {"longest_ns", sums.timed_operations > 0 ? Json(sums.longest) : Json()},
               {"oldest_open_ns", row.oldest_open},
               {"stuck", row.stuck.empty() ? Json() : Json(row.stuck)}};
  for (const Wait wait : {kGpuWait, kCreditWait, kWireWait, kFlushWait})
    json["wait_shares"][std::string(text_of(wait))] = known(share_of(sums, wait));
  return json;
}

std::string top_line(const Cells& cells) {
  return Table({-10, 5, -8, 6, 7, 6, 9, 4, 4, 4, 7}, " ").line(cells);
}

// Three decimals at most, so that a small rate keeps to its column.
std::string short_number(double value) {
  return value < 0.1 ? fmt::format("{:.3f}", value) : number_text(value);
}

// Cuts at a whole character. The end of a job's name tells more than its start.
std::string clipped(const std::string& text, std::size_t width, bool keeps_end = false) {
  std::string shown = printable(text);
  if (shown.size() <= width) return shown;
  const auto is_inside_character = [&](std::size_t at) { return (shown[at] & 0xc0) == 0x80; };
  std::size_t cut = keeps_end ? shown.size() - width : width;
  while (is_inside_character(cut)) cut += keeps_end ? 1 : -1;
  return keeps_end ? shown.substr(cut) : shown.substr(0, cut);
}

std::string rate_of_operations_text(const ActivityRow& row) {
  if (row.paused) return "paused";
  return row.sums.samples == 0 ? "-" : short_number(row.sums.operations / row.seconds);
}

std::string activity_text(const ActivityRow& row) {
  const ActivitySums& sums = row.sums;
  const auto shown = [](std::optional<double> value, auto format) { return value ? format(*value) : "-"; };
  const auto share = [&](Wait wait) { return shown(share_of(sums, wait), percent_text); };
  const std::string job = text_of(row.process.job);
  return top_line({job.empty() ? "-" : clipped(job, 10, /*keeps_end=*/true), std::to_string(row.process.rank),
                   clipped(row.comm_name.empty() ? hex(row.comm).substr(2) : row.comm_name, 8),
                   rate_of_operations_text(row),
                   shown(ratio_of(sums.bus_bytes, sums.bus_duration), short_number),
                   sums.network_bytes > 0 ? short_number(sums.network_bytes / row.seconds / 1e9) : "-",
                   shown(ratio_of(sums.duration, sums.timed_operations), span_text), share(kGpuWait),
                   share(kCreditWait), share(kWireWait), std::to_string(row.process.pid)});
}

std::vector<ScreenLine> top_lines(const std::vector<ActivityRow>& rows, std::uint64_t skipped,
                                  const char* keys) {
  const auto stuck = std::ranges::count_if(rows, [](const ActivityRow& row) { return !row.stuck.empty(); });
  std::vector<ScreenLine> lines{
      {fmt::format("{} {:.8}: {} stuck; last {} s{}{}", clipped(host_name(), 24), time_text(unix_now()),
                   stuck, kActivityWindow / kSecond, skipped ? "; " + count_of(skipped, "bad map") : "",
                   keys)},
      {top_line({"JOB", "RANK", "COMM", "OPS/S", "BUSGB/S", "TXGB/S", "MEAN", "GPU", "CRED", "WIRE", "PID"}),
       ScreenLine::kHeading}};
  for (const ActivityRow& row : rows) {
    lines.push_back({activity_text(row), row.stuck.empty() ? ScreenLine::kPlain : ScreenLine::kAlarm});
    if (!row.stuck.empty())
      lines.push_back(
          {fmt::format("  STUCK for {}: {}", duration_text(row.oldest_open), row.stuck), ScreenLine::kAlarm});
  }
  if (rows.empty()) lines.push_back({"No running process has a communicator. See `ringside doctor`."});
  for (ScreenLine& line : lines) line.text = clipped(line.text, kTopColumns);
  return lines;
}

}  // namespace

int top(const TopOptions& options) {
  const bool is_live = !options.once && !options.json && isatty(STDOUT_FILENO) && isatty(STDIN_FILENO);
  std::uint64_t skipped = 0;
  analysis::MapFollower follower({.settings = checked_settings(), .maps_per_user = kMostEntries},
                                 [&](const std::string& path, const std::string& cause) {
                                   ++skipped;
                                   if (!is_live) complain(path + ": skipped: " + cause);
                                 });
  Activity activity;
  const auto look = [&] {
    const Nanos now = unix_now();
    follower.poll([&](const analysis::MapReading& reading) { activity.take(reading, now); });
    return activity.rows(now);
  };

  std::vector<ActivityRow> rows = look();
  if (is_live) {
    Screen screen;
    while (screen.show(top_lines(rows, skipped, "; q quits"), kTopHeadLines, options.interval)) rows = look();
  } else if (options.json) {
    for (const ActivityRow& row : rows) print_json(activity_json(row));
  } else {
    for (const ScreenLine& line : top_lines(rows, skipped, "")) print_line(line.text);
  }
  return kDone;
}

}  // namespace ringside::cli
