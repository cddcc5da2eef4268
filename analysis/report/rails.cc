#include "analysis/report/rails.h"

#include <algorithm>

#include "analysis/detect/detectors.h"

namespace ringside::analysis {
namespace {

// Traces follow one another, but a dump repeats what came before it.
std::map<std::string, Rail> rails_of(const Process& process) {
  std::map<std::string, Rail> traced, dumped;
  for (const CaptureHeader& capture : process.captures) {
    if (capture.type == CaptureType::kDump) {
      dumped = capture.totals.rails;
    } else {
      for (const auto& [nic, rail] : capture.totals.rails) traced[nic].add(rail);
    }
  }
  return traced.empty() ? dumped : traced;
}

}  // namespace

std::vector<RailRow> rail_rows(const Job& job) {
  std::vector<RailRow> rows;
  std::map<int, std::vector<double>> means_by_size;
  for (const Rank* rank : job.first_rank_of_each_process()) {
    for (const auto& [nic, rail] : rails_of(*rank->process)) {
      rows.push_back({named(*rank), nic, rail, std::nullopt});
      for (const auto& [size, times] : rail.send_times) means_by_size[size].push_back(times.mean_log());
    }
  }
  for (auto& [size, means] : means_by_size) std::ranges::sort(means);
  for (RailRow& row : rows) {
    double count = 0, excess = 0;
    for (const auto& [size, times] : row.rail.send_times) {
      const std::vector<double>& means = means_by_size[size];
      if (means.size() < 2) continue;
      count += times.count;
      excess += times.count * (times.mean_log() - means[(means.size() - 1) / 2]);
    }
    if (count > 0) row.slowness = std::exp(excess / count);
  }
  std::ranges::stable_sort(rows, std::greater(), &RailRow::slowness);
  return rows;
}

}  // namespace ringside::analysis
