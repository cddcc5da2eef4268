#include <algorithm>

#include "analysis/explain/explain.h"
#include "analysis/report/report.h"

namespace ringside::analysis {
namespace {

// Two healthy runs differ by less than these.
constexpr double kStepChangeRatio = 1.05, kOperationChangeRatio = 1.1, kLinkChangeRatio = 1.5,
                 kWaitChangeRatio = 1.5;
constexpr double kLeastWaitShareChange = 0.05;

// Equal for rows of two runs that are about the same thing.
using RowKey = std::tuple<std::string, std::uint64_t, int, int>;

RowKey key_of(const OperationRow& row) { return {row.function, row.bytes, row.ranks, row.size_is_class}; }
RowKey key_of(const LinkRow& row) { return {"", row.sender, row.receiver, row.channel}; }
RowKey key_of(const WaitRow& row) { return {"", row.sends, row.wait, 0}; }

std::optional<double> value_of(const OperationRow& row) { return row.p50; }
std::optional<double> value_of(const LinkRow& row) { return row.gbs(); }
std::optional<double> value_of(const WaitRow& row) { return row.share; }

struct LeastChange {
  double ratio, difference = 0;
};

// The largest first, and then what is new or gone.
void add_notable(const std::map<RowKey, Change>& rows, LeastChange least, std::vector<Change>& changes) {
  std::multimap<double, const Change*, std::greater<>> by_ratio;
  for (const auto& [key, change] : rows) {
    if (change.before && change.after) {
      const auto [low, high] = std::minmax(*change.before, *change.after);
      if (high > low * least.ratio && high - low >= least.difference) by_ratio.emplace(high / low, &change);
    } else if (change.before || change.after) {
      by_ratio.emplace(0, &change);
    }
  }
  for (const auto& [ratio, change] : by_ratio) changes.push_back(*change);
}

template <typename Row>
std::map<RowKey, Change> paired(const std::vector<Row>& before, const std::vector<Row>& after) {
  std::map<RowKey, Change> rows;
  for (const Row& row : before) rows.insert({key_of(row), {row, value_of(row), std::nullopt}});
  for (const Row& row : after) rows.insert({key_of(row), {row}}).first->second.after = value_of(row);
  return rows;
}

std::vector<const Finding*> findings_only_in(const Report& report, const Report& other) {
  std::set<std::pair<std::string_view, int>> in_other;
  for (const auto& [job, finding] : other.findings()) in_other.emplace(finding->kind(), finding->rank.number);
  std::vector<const Finding*> only;
  for (const auto& [job, finding] : report.findings())
    if (!in_other.contains({finding->kind(), finding->rank.number})) only.push_back(finding);
  return only;
}

}  // namespace

std::vector<Change> changes_between(const Report& baseline, const Report& report) {
  std::vector<Change> changes;
  for (const Finding* added : findings_only_in(report, baseline))
    changes.push_back(
        {Change::OfFinding{added->kind(), added->rank.number}, std::nullopt, added->cost_share});
  for (const Finding* gone : findings_only_in(baseline, report))
    changes.push_back({Change::OfFinding{gone->kind(), gone->rank.number}, gone->cost_share, std::nullopt});
  const JobReport &before = baseline.jobs.back(), &after = report.jobs.back();
  for (OtherSetting& setting : settings_that_differ(after.environment, before.environment))
    changes.push_back({std::move(setting)});
  if (before.step_time && after.step_time)
    add_notable({{RowKey(), {Change::OfStep(), before.step_time->mean, after.step_time->mean}}},
                {kStepChangeRatio}, changes);
  add_notable(paired(before.operations, after.operations), {kOperationChangeRatio}, changes);
  add_notable(paired(before.links, after.links), {kLinkChangeRatio}, changes);
  add_notable(paired(before.waits, after.waits), {kWaitChangeRatio, kLeastWaitShareChange}, changes);
  return changes;
}

void explain_by(const Report& baseline, Report& report) {
  JobReport& job = report.jobs.back();
  const std::vector<const Finding*> added = findings_only_in(report, baseline);
  for (Finding& finding : job.verdict.findings)
    if (std::ranges::count(added, &finding) > 0)
      for (OtherSetting& setting : settings_that_differ(job.environment, baseline.jobs.back().environment))
        add_reason(reason_of(std::move(setting), Against::kBaseline), finding);
}

}  // namespace ringside::analysis
