#include "analysis/report/heat_map.h"

#include <cmath>

#include "analysis/job/clocks.h"
#include "analysis/observe/lateness.h"

namespace ringside::analysis {
namespace {

using Row = std::array<double, HeatMap::kColumns>;

// `from` and `to` count in columns.
void shade(Row& row, double from, double to) {
  if (from >= to) return;
  for (auto column = static_cast<std::size_t>(from); column < row.size() && column < to; ++column) {
    const double covered = std::min<double>(to, column + 1) - std::max<double>(from, column);
    row[column] = std::min(row[column] + covered, 1.0);
  }
}

}  // namespace

HeatMap lateness_over_time(const Job& job) {
  if (job.comms.empty()) return {};
  const Clocks clocks = estimate_clocks(job);
  // Even a healthy pipeline is late in its sends and receives, so they show only if there is nothing else.
  bool has_collectives = false;
  for (const Comm& comm : job.comms)
    for_each_lateness(comm,
                      [&](const Lateness& one) { has_collectives |= !one.rank_op.op->shape->is_p2p(); });
  const auto for_each_arrival = [&](const auto& visit) {
    for (const Comm& comm : job.comms) {
      for_each_lateness(comm, [&](const Lateness& one) {
        if (has_collectives && one.rank_op.op->shape->is_p2p()) return;
        const Rank& rank = *one.rank_op.member->owner;
        visit(rank, static_cast<double>(one.rank_op.op->arrival - clocks.of(*rank.process).offset),
              static_cast<double>(one.late) * one.rank_op.op->shape->weight);
      });
    }
  };
  double first = HUGE_VAL, last = -HUGE_VAL;
  for_each_arrival([&](const Rank& /*rank*/, double time, double /*late*/) {
    first = std::min(first, time);
    last = std::max(last, time);
  });
  if (last <= first) return {};

  const double width = (last - first) / HeatMap::kColumns;
  std::map<int, Row> rows;
  for_each_arrival([&](const Rank& rank, double time, double late) {
    // It is spread over the time for which the others waited, in all the operations that a sample stands for.
    const double to = (time - first) / width;
    shade(rows[rank.number], std::max(to - late / width, 0.0), to);
  });
  return {std::llround(first), std::llround(last - first), {rows.begin(), rows.end()}};
}

}  // namespace ringside::analysis
