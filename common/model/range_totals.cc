#include "common/model/range_totals.h"

namespace ringside {
namespace {

// In each interval.
constexpr std::size_t kMostRangeNames = 32;
constexpr unsigned kMostRangesAlone = 96, kMostAloneOfName = 48;
constexpr Nanos kLeastRangeAlone = 5 * kMillisecond;

}  // namespace

void RangeTotals::add(std::string_view name, Nanos start, Nanos end) {
  advance(end);
  if (totals_.empty()) due_ = end + kReadingInterval;
  const Measure measure = name == kGcRange ? Measure::kGc : Measure::kRange;
  name = name.substr(0, sizeof(ringside_reading::name) - 1);
  auto found = totals_.find(name);
  if (found == totals_.end()) {
    const std::string kept(totals_.size() < kMostRangeNames || measure == Measure::kGc ? name : "(other)");
    found = totals_.try_emplace(kept, Total{{measure, kept, kForever, -kForever}}).first;
  }
  auto& [sum, alone] = found->second;
  const auto length = static_cast<std::uint64_t>(end - start);
  if (end - start >= kLeastRangeAlone && alone < kMostAloneOfName &&
      (alone_ < kMostRangesAlone || measure == Measure::kGc)) {
    ++alone;
    ++alone_;
    return emit_({measure, sum.name, start, end, length, 1});
  }
  sum.start = std::min(sum.start, start);
  sum.end = std::max(sum.end, end);
  sum.amount += length;
  ++sum.count;
}

void RangeTotals::advance(Nanos now) {
  if (now < due_) return;
  for (const auto& [name, total] : totals_)
    if (total.sum.count > 0) emit_(total.sum);
  totals_.clear();
  alone_ = 0;
}

}  // namespace ringside
