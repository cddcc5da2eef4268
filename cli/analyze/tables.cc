#include "cli/analyze/tables.h"

#include <bit>
#include <cmath>
#include <map>

#include "cli/analyze/lateness.h"
#include "cli/job/clocks.h"
#include "common/base/percentile.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMaxSizesListed = 64;

std::set<Name> functions_with_many_sizes(const Job& job) {
  std::map<Name, std::set<std::uint64_t>> sizes;
  std::set<Name> many;
  for (const Process& process : job.processes) {
    for (const Capture* capture : process.captures) {
      for (const Shape& shape : capture->shapes) {
        if (!shape.only_position && !many.contains(shape.function)) sizes[shape.function].insert(shape.bytes);
        if (sizes[shape.function].size() > kMaxSizesListed) many.insert(shape.function);
      }
    }
  }
  return many;
}

struct Timings {
  std::uint64_t count = 0, last_meeting = 0;
  int known_ranks = 0;
  std::vector<float> durations, rates;
  std::set<Source> sources;

  void add(const Party& party, std::uint64_t meeting) {
    const Shape& shape = *party.op->shape;
    if (std::exchange(last_meeting, meeting) != meeting) count += shape.weight;
    known_ranks = party.seat->ranks;
    if (!shape.is_timed()) return;
    sources.insert(shape.source);
    durations.push_back(party.op->duration);
    if (party.op->duration > 0 && !(shape.flags & (flag::kSizeUnknown | flag::kSharedKernel)))
      rates.push_back(static_cast<float>(shape.bytes) / party.op->duration);
  }
};

}  // namespace

std::vector<OperationRow> operation_rows(const Job& job) {
  const std::set<Name> in_classes = functions_with_many_sizes(job);
  std::map<std::tuple<Name, std::uint64_t, int>, Timings> timings;
  std::uint64_t meeting = 0;
  for (const Comm& comm : job.comms) {
    for_each_meeting(comm, [&](std::span<const Party> parties) {
      ++meeting;
      for (const Party& party : parties) {
        const Shape& shape = *party.op->shape;
        const std::uint64_t size =
            in_classes.contains(shape.function) ? std::bit_floor(shape.bytes) : shape.bytes;
        if (!shape.only_position) timings[{shape.function, size, comm.size}].add(party, meeting);
      }
    });
  }
  std::vector<OperationRow> rows;
  for (auto& [key, timing] : timings) {
    const auto [function, bytes, ranks] = key;
    OperationRow& row =
        rows.emplace_back(OperationRow{function, bytes, in_classes.contains(function), ranks, timing.count});
    if (timing.durations.empty()) continue;
    row.sources = timing.sources;
    row.p50 = percentile(timing.durations, 50);
    row.p99 = percentile(timing.durations, 99);
    const auto bus_for_unit_rate = bandwidth_of(function, 1, timing.known_ranks, 1, 0).bus;
    if (bus_for_unit_rate && !timing.rates.empty())
      row.bus_bandwidth = *bus_for_unit_rate * percentile(timing.rates, 50);
  }
  std::ranges::stable_sort(rows, std::greater(), [](const OperationRow& row) {
    return row.p50.value_or(0) * static_cast<double>(row.count);
  });
  return rows;
}

std::vector<LinkRow> link_rows(const Job& job) {
  std::map<std::tuple<int, int, int>, LinkRow> by_ends;
  for (const Link& link : job.links) {
    const int sender = link.sender->owner->number, receiver = link.receiver->owner->number;
    LinkRow& row =
        by_ends.try_emplace({sender, receiver, link.channel}, LinkRow{sender, receiver, link.channel})
            .first->second;
    for (const auto [bytes, wire] : link.transfers) {
      if (bytes == 0) continue;
      row.bytes += bytes * link.weight;
      row.wire += wire * link.weight;
      row.messages += std::llround(link.weight);
    }
  }
  std::vector<LinkRow> rows;
  for (const auto& [ends, row] : by_ends)
    if (row.wire > 0) rows.push_back(row);
  std::ranges::stable_sort(rows, {}, [](const LinkRow& row) { return row.bytes / row.wire; });
  return rows;
}

WaitTotals total_waits(const Job& job) {
  WaitTotals total{};
  for (const Seat& seat : job.seats) add_waits(total, seat.waits);
  return total;
}

std::vector<std::pair<int, Exposure>> exposure_rows(const Job& job) {
  std::vector<std::pair<int, Exposure>> rows;
  for (const Rank* rank : job.first_rank_of_each_process()) {
    std::map<int, Exposure> by_device;
    for (const Capture* capture : rank->process->captures) {
      for (const Exposure& one : capture->exposures) {
        Exposure& total = by_device[one.device];
        total = {one.device, total.communication + one.communication, total.exposed + one.exposed};
      }
    }
    for (const auto& [device, total] : by_device) rows.emplace_back(rank->number, total);
  }
  std::ranges::stable_sort(rows, std::greater(), [](const auto& row) { return row.second.exposed; });
  return rows;
}

HeatMap lateness_over_time(const Job& job) {
  if (job.comms.empty() || job.is_sampled()) return {};
  const Clocks clocks = estimate_clocks(job);
  // Even a healthy pipeline is late in its sends and receives, so they show only if there is nothing else.
  bool has_collectives = false;
  for (const Comm& comm : job.comms)
    for_each_lateness(comm, [&](const Lateness& one) { has_collectives |= !one.party.op->shape->is_p2p(); });
  const auto for_each_arrival = [&](const auto& visit) {
    for (const Comm& comm : job.comms) {
      for_each_lateness(comm, [&](const Lateness& one) {
        if (has_collectives && one.party.op->shape->is_p2p()) return;
        const Rank& rank = *one.party.seat->owner;
        visit(rank, static_cast<double>(one.party.op->arrival - clocks.of(*rank.process).offset), one.late);
      });
    }
  };
  double first = HUGE_VAL, last = -HUGE_VAL;
  for_each_arrival(
      [&](const Rank&, double time, double) { first = std::min(first, time), last = std::max(last, time); });
  if (last <= first) return {};

  const double width = (last - first) / HeatMap::kColumns;
  std::map<int, std::array<double, HeatMap::kColumns>> rows;
  for_each_arrival([&](const Rank& rank, double time, double late) {
    // It is spread over the time for which the others waited.
    const double to = (time - first) / width, from = std::max(to - late / width, 0.0);
    auto& row = rows[rank.number];
    for (auto column = static_cast<std::size_t>(std::min(from, to));
         column < row.size() && column < to && from < to; ++column)
      row[column] =
          std::min(row[column] + std::min<double>(to, column + 1) - std::max<double>(from, column), 1.0);
  });
  return {std::llround(last - first), {rows.begin(), rows.end()}};
}

}  // namespace ringside::cli
