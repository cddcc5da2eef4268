#include <nlohmann/json.hpp>

#include "cli/analyze/report.h"
#include "cli/phrases.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kFindingsShown = 10, kOperationsShown = 20, kLinksShown = 8, kChangesShown = 20;

using Cells = std::vector<std::string>;

std::string plain(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string or_dash(const Json& value, std::string (*text)(double)) {
  return value.is_null() ? "-" : text(value);
}

void say_how_many_more(const Json& all, std::size_t shown) {
  if (all.size() > shown) print_line(words("  and ", all.size() - shown, " more; --json has them all"));
}

// The first column is set to the left, and the others to the right.
void print_table(const std::string& title, const Cells& heads, const Json& all, std::size_t most,
                 Cells (*cells)(const Json&)) {
  if (all.empty()) return;
  std::vector<Cells> rows{heads};
  for (std::size_t index = 0; index < std::min(all.size(), most); ++index) rows.push_back(cells(all[index]));
  std::vector<std::size_t> widths(heads.size());
  for (const Cells& row : rows)
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  print_line("");
  print_line(title);
  for (const Cells& row : rows) {
    std::string line = "  " + row[0] + std::string(widths[0] - row[0].size(), ' ');
    for (std::size_t column = 1; column < row.size(); ++column)
      line += std::string(2 + widths[column] - row[column].size(), ' ') + row[column];
    print_line(line);
  }
  say_how_many_more(all, most);
}

std::string job_label(const Json& report, std::size_t job) {
  return report["jobs"].size() > 1 ? words("Job ", job + 1, ": ") : "";
}

void print_findings(const Json& report) {
  const Json& findings = report["findings"];
  if (findings.empty())
    print_line(report["cannot_tell"].empty() ? "No finding: no late rank, slow link, hang or mismatch."
                                             : "No finding, but:");
  for (std::size_t index = 0; index < std::min(findings.size(), kFindingsShown); ++index) {
    const Json& finding = findings[index];
    if (index > 0) print_line("");
    print_line(words(job_label(report, finding["job"]), plain(finding["kind"]), ": ",
                     plain(finding["summary"]), "."));
    for (const Json& line : finding["evidence"]) print_line("  " + plain(line));
    print_line("  Check " + plain(finding["check_next"]));
  }
  say_how_many_more(findings, kFindingsShown);
  if (!findings.empty() && !report["cannot_tell"].empty()) print_line("");
  for (const Json& doubt : report["cannot_tell"])
    print_line(job_label(report, doubt["job"]) + plain(doubt["text"]));
}

void print_changes(const Json& changes) {
  print_line("");
  print_line(changes.empty() ? "No change from the baseline." : "Changes from the baseline");
  for (std::size_t index = 0; index < std::min(changes.size(), kChangesShown); ++index)
    print_line("  " + plain(changes[index]["text"]));
  say_how_many_more(changes, kChangesShown);
}

void print_job(const Json& job, const std::string& label) {
  const std::string name = plain(job["name"]);
  print_line("");
  print_line(words(label, name, name.empty() ? "" : ", ", count_of(job["ranks"], "rank"), " on ",
                   count_of(job["hosts"], "host"), ", started at ",
                   time_text(job["start_unix_ns"]).substr(0, 8), ", from ", count_of(job["files"], "file"),
                   job["from_samples"] ? " of samples, so counts are estimates" : ""));
  print_table("Operations (times include waits for other ranks; a proxy time also for its own GPU)",
              {"FUNCTION", "SIZE", "RANKS", "COUNT", "P50", "P99", "BUS GB/s", "SOURCE"}, job["operations"],
              kOperationsShown, [](const Json& row) {
                return Cells{plain(row["function"]),
                             size_text(row),
                             plain(row["ranks"]),
                             plain(row["count"]),
                             or_dash(row["p50_ns"], span_text),
                             or_dash(row["p99_ns"], span_text),
                             or_dash(row["busbw_gbs"], number_text),
                             plain(row["duration_source"])};
              });
  Json steps = job["steps"];
  const bool too_many = steps.size() > kOperationsShown;
  if (too_many)
    std::ranges::stable_sort(steps.get_ref<Json::array_t&>(), std::greater(),
                             [](const Json& row) { return row["duration_ns"].get<double>(); });
  print_table(words("Training steps", too_many ? ", slowest first" : "", " (medians over the ranks)"),
              {"STEP", "RANKS", "DURATION", "IN NCCL", "LATEST RANK", "LATE BY"}, steps, kOperationsShown,
              [](const Json& row) {
                return Cells{plain(row["step"]),
                             plain(row["ranks"]),
                             span_text(row["duration_ns"]),
                             span_text(row["communication_ns"]),
                             row["latest_rank"].is_null() ? "-" : plain(row["latest_rank"]),
                             or_dash(row["late_ns"], span_text)};
              });
  print_table("Links, slowest first", {"RANKS", "CHANNEL", "MESSAGES", "BYTES", "ON THE WIRE", "GB/s"},
              job["links"], kLinksShown, [](const Json& row) {
                return Cells{plain(row["sender"]) + " to " + plain(row["receiver"]),
                             plain(row["channel"]),
                             plain(row["messages"]),
                             bytes_text(row["bytes"]),
                             span_text(row["wire_ns"]),
                             number_text(row["gbs"])};
              });
  print_table("What network steps wait for", {"STEP", "WAIT", "SHARE"}, job["waits"], job["waits"].size(),
              [](const Json& row) {
                return Cells{plain(row["direction"]), plain(row["wait"]), percent_text(row["share"])};
              });
  print_table("Rails, slowest first (SLOWNESS: a send's time, against the job's median for its size)",
              {"NIC", "Gb/s", "OPERATIONS", "SENT", "RETRIED", "ERRORS", "SLOWNESS"}, job["rails"],
              kLinksShown, [](const Json& row) {
                const std::string owner =
                    row["rank"].is_null() ? "pid " + plain(row["pid"]) : "rank " + plain(row["rank"]);
                return Cells{words(plain(row["nic"]), " of ", owner, " on ", plain(row["host"])),
                             or_dash(row["link_mbps"], [](double mbps) { return number_text(mbps / 1000); }),
                             plain(row["operations"]),
                             bytes_text(row["sent_bytes"]),
                             plain(row["retried"]),
                             plain(row["errors"]),
                             or_dash(row["slowness"], number_text)};
              });
  print_table("Communication that no other kernel hides", {"GPU", "IN NCCL", "EXPOSED"},
              job["exposed_communication"], kLinksShown, [](const Json& row) {
                return Cells{words("rank ", plain(row["rank"]), ", GPU ", plain(row["device"])),
                             span_text(row["communication_ns"]), span_text(row["exposed_ns"])};
              });
}

}  // namespace

std::string size_text(const Json& operation) {
  return bytes_text(operation["bytes"]) + (operation["size_is_class"] ? "+" : "");
}

void print_report(const Json& report) {
  print_findings(report);
  if (report.contains("changes")) print_changes(report["changes"]);
  for (std::size_t job = 0; job < report["jobs"].size(); ++job)
    print_job(report["jobs"][job], job_label(report, job));
}

}  // namespace ringside::cli
