#include <nlohmann/json.hpp>

#include "cli/analyze/report.h"
#include "cli/phrases.h"

namespace ringside::cli {
namespace {

struct Table {
  const char *rows, *measure;
  double least_ratio;  // smaller changes are within what two healthy runs differ by
  std::string (*name)(const Json& row);
  std::string (*value_text)(double value);
};

const std::array<Table, 3> kTables{{
    {"operations", "p50_ns", 1.1,
     [](const Json& row) {
       return words(row["function"].get<std::string>(), " of ", size_text(row), " on ",
                    row["ranks"].get<int>(), " ranks, p50");
     },
     span_text},
    {"links", "gbs", 1.5,
     [](const Json& row) {
       return words("link ", row["sender"].get<int>(), " to ", row["receiver"].get<int>(), ", channel ",
                    row["channel"].get<int>());
     },
     [](double value) { return number_text(value) + " GB/s"; }},
    {"waits", "share", 1.5,
     [](const Json& row) {
       return words(row["direction"].get<std::string>(), " steps' wait for ", row["wait"].get<std::string>());
     },
     percent_text},
}};

// Two sizes can read the same once they are rounded.
std::string key_of(const Table& table, const Json& row) {
  return table.name(row) + (row.contains("function") ? row["bytes"].dump() : "");
}

void compare_table(const Table& table, const Json& before, const Json& after, Json& changes) {
  constexpr double kLeastShare = 0.05;
  std::map<std::string, std::array<const Json*, 2>> pairs;
  for (const Json& row : before) pairs[key_of(table, row)][0] = &row;
  for (const Json& row : after) pairs[key_of(table, row)][1] = &row;
  std::multimap<double, Json, std::greater<>> by_size;
  for (const auto& [key, pair] : pairs) {
    const Json old = pair[0] ? (*pair[0])[table.measure] : Json(),
               now = pair[1] ? (*pair[1])[table.measure] : Json();
    const auto text = [&](const Json& value) { return value.is_null() ? "none" : table.value_text(value); };
    double ratio = 0;
    if (old.is_number() && now.is_number()) {
      const double low = std::min(old, now), high = std::max(old, now);
      if (high <= low * table.least_ratio || (pair[0]->contains("share") && high - low < kLeastShare))
        continue;
      ratio = high / low;
    } else if (old == now) {
      continue;
    }
    const std::string name = table.name(pair[0] ? *pair[0] : *pair[1]);
    by_size.emplace(ratio, Json{{"table", table.rows},
                                {"name", name},
                                {"measure", table.measure},
                                {"before", old},
                                {"after", now},
                                {"text", words(name, ": ", text(old), " -> ", text(now))}});
  }
  for (auto& [ratio, change] : by_size) changes.push_back(std::move(change));
}

void note_findings_only_in(const Json& report, const Json& other, bool are_new, Json& changes) {
  for (const Json& finding : report["findings"]) {
    const auto same = [&](const Json& one) {
      return one["kind"] == finding["kind"] && one["rank"] == finding["rank"];
    };
    if (std::ranges::any_of(other["findings"], same)) continue;
    const std::string name =
        words(finding["kind"].get<std::string>(), " of rank ", finding["rank"].get<int>());
    const Json& cost = finding["cost_share"];
    changes.push_back({{"table", "findings"},
                       {"name", name},
                       {"measure", "cost_share"},
                       {"before", are_new ? Json() : cost},
                       {"after", are_new ? cost : Json()},
                       {"text", name + (are_new ? ": new" : ": gone")}});
  }
}

}  // namespace

Json changes_between(const Json& baseline, const Json& report) {
  Json changes = Json::array();
  note_findings_only_in(report, baseline, true, changes);
  note_findings_only_in(baseline, report, false, changes);
  for (const Table& table : kTables)
    compare_table(table, baseline["jobs"].back()[table.rows], report["jobs"].back()[table.rows], changes);
  return changes;
}

}  // namespace ringside::cli
