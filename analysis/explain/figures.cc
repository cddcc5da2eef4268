#include "analysis/explain/figures.h"

#include <algorithm>

#include "analysis/explain/thresholds.h"
#include "common/base/percentile.h"

namespace ringside::analysis {
namespace {

bool touches(const Reading& reading, Period period) {
  return reading.start <= period.end && reading.end >= period.start;
}

}  // namespace

bool is_recorded(const Holder& holder, ProbeKind kind, Period period) {
  const bool is_agents =
      kind == ProbeKind::kGpu || kind == ProbeKind::kNic || kind == ProbeKind::kRetransmits;
  if (!is_agents && kind != ProbeKind::kCpu) return true;  // a rank with no such range spends no time in it
  return std::ranges::any_of(holder, [&](const Process* process) {
    return std::ranges::any_of(process->readings_of(is_agents ? Measure::kProbed : Measure::kCores),
                               [&](const Reading& reading) {
                                 return (!is_agents || reading.name == text_of(kind)) &&
                                        touches(reading, widened(period, kLevelInterval));
                               });
  });
}

Figures shares_of_time(const Process& process, Measure measure, Period period) {
  struct Sum {
    double time = 0, count = 0;
  };
  std::map<std::string, Sum> sums;
  const std::vector<Period> watched = common_to(process.watched, {period});
  for (const Reading& reading : process.readings_of(measure)) {
    const double within = time_within(watched, {reading.start, reading.end});
    if (within <= 0) continue;
    const double part = within / static_cast<double>(reading.end - reading.start);
    sums[reading.name].time += part * static_cast<double>(reading.amount);
    sums[reading.name].count += part * reading.count;
  }
  // The CPU is read only now and then, and its last seconds may be missing.
  double span =
      measure == Measure::kCoreWait || measure == Measure::kCpuThrottled ? 0 : time_within(watched, kAlways);
  if (span == 0)
    for (const Reading& reading : process.readings_of(Measure::kCores))
      span += time_within(watched, {reading.start, reading.end});
  Figures figures;
  for (const auto& [name, sum] : sums)
    if (span > 0)
      figures[name] = {sum.time / span, sum.count > 0 ? sum.time / sum.count : 0, sum.count * kSecond / span};
  return figures;
}

Figures counts_of(const Holder& holder, Measure measure, Period period) {
  Figures figures;
  for (const Process* process : holder)
    for (const Reading& reading : process->readings_of(measure))
      if (touches(reading, widened(period, threshold::kCountedWithin)))
        figures[reading.name].value += static_cast<double>(reading.amount);
  return figures;
}

Figures levels_of(const Holder& holder, Measure measure, Period period) {
  std::map<std::string, std::vector<double>> within;
  Figures figures;
  for (const Process* process : holder) {
    for (const Reading& reading : process->readings_of(measure)) {
      const auto level = static_cast<double>(reading.amount);
      if (touches(reading, period)) {
        within[reading.name].push_back(level);
      } else if (touches(reading, {period.start - 2 * kLevelInterval, period.start})) {
        figures[reading.name] = {level};
      }
    }
  }
  for (auto& [name, levels] : within) figures[name] = {percentile(levels, 50)};
  return figures;
}

}  // namespace ringside::analysis
