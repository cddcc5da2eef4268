#include "analysis/report/tables.h"

#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "analysis/job/groups.h"
#include "common/base/percentile.h"
#include "common/model/bandwidth.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kMaxSizesListed = 64;

std::set<Name> functions_with_many_sizes(const Job& job) {
  std::map<Name, std::set<std::uint64_t>> sizes;
  std::set<Name> many;
  for (const Shape& shape : job.shapes.all()) {
    if (shape.only_position || many.contains(shape.function)) continue;
    sizes[shape.function].insert(shape.bytes);
    if (sizes[shape.function].size() > kMaxSizesListed) many.insert(shape.function);
  }
  return many;
}

struct Timings {
  std::uint64_t count = 0, last_collective = 0;
  int known_ranks = 0;
  std::vector<float> durations, rates;
  std::set<Source> sources;

  void add(const RankOp& rank_op, std::uint64_t collective) {
    const Shape& shape = *rank_op.op->shape;
    if (std::exchange(last_collective, collective) != collective) count += shape.weight;
    known_ranks = rank_op.member->ranks;
    if (!shape.is_timed()) return;
    sources.insert(shape.source);
    durations.push_back(rank_op.op->duration);
    // A proxy's span can begin while the GPU still computes.
    const float working = shape.arrival_known ? rank_op.op->blocked : rank_op.op->duration;
    if (working > 0 && !(shape.flags & (flag::kSizeUnknown | flag::kSharedKernel)))
      rates.push_back(static_cast<float>(shape.bytes) / working);
  }
};

using TimingsByRow = std::map<std::tuple<Name, std::uint64_t, int>, Timings>;

// Its bytes are those for each peer, as the copy engine's all-to-all has them: the mean, where peers differ.
void add_all_to_all(std::span<const Op* const> group, const Comm& comm, bool in_classes, bool counts,
                    TimingsByRow& timings) {
  std::uint64_t bytes = 0;
  Period span{kForever, 0};
  std::set<Source> sources;
  bool is_whole = true;
  for (const Op* op : group) {
    const Shape& shape = *op->shape;
    bytes += shape.bytes;
    is_whole &= !(shape.flags & (flag::kUnfinished | flag::kPartial | flag::kEndUnseen | flag::kSizeUnknown));
    if (!shape.is_timed()) continue;
    span = {std::min(span.start, op->arrival), std::max(span.end, op->end())};
    sources.insert(shape.source);
  }
  bytes /= group.size();
  Timings& timing = timings[{Name::kAllToAll, in_classes ? std::bit_floor(bytes) : bytes, comm.size}];
  timing.count += counts;
  timing.known_ranks = comm.size;
  if (!is_whole || span.end <= span.start) return;
  timing.sources.merge(sources);
  timing.durations.push_back(static_cast<float>(span.end - span.start));
  timing.rates.push_back(static_cast<float>(bytes) / timing.durations.back());
}

void add_all_to_alls(const Comm& comm, bool in_classes, TimingsByRow& timings) {
  for (const CommMember* member : comm.members) {
    for_each_group(*member, [&](std::span<const Op* const> group) {
      // Between two ranks it is a plain exchange, which its send and receive show.
      if (comm.size > 2 && is_all_to_all(group, *member))
        add_all_to_all(group, comm, in_classes, member == comm.members.front(), timings);
    });
  }
}

}  // namespace

std::vector<OperationRow> operation_rows(const Job& job) {
  std::set<Name> in_classes = functions_with_many_sizes(job);
  if (in_classes.contains(Name::kSend)) in_classes.insert(Name::kAllToAll);
  TimingsByRow timings;
  std::uint64_t collective = 0;
  for (const Comm& comm : job.comms) {
    add_all_to_alls(comm, in_classes.contains(Name::kAllToAll), timings);
    for_each_collective(comm, [&](std::span<const RankOp> rank_ops) {
      ++collective;
      for (const RankOp& rank_op : rank_ops) {
        const Shape& shape = *rank_op.op->shape;
        const std::uint64_t size =
            in_classes.contains(shape.function) ? std::bit_floor(shape.bytes) : shape.bytes;
        if (!shape.only_position) timings[{shape.function, size, comm.size}].add(rank_op, collective);
      }
    });
  }
  std::vector<OperationRow> rows;
  for (auto& [key, timing] : timings) {
    const auto [function, bytes, ranks] = key;
    OperationRow& row = rows.emplace_back(OperationRow{std::string(job.names[function]), bytes,
                                                       in_classes.contains(function), ranks, timing.count});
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
    LinkRow& row = by_ends
                       .try_emplace({sender, receiver, link.channel},
                                    LinkRow{sender, receiver, link.channel, link.carrier->owner->number})
                       .first->second;
    for (const auto& [bytes, wire, time, weight] : link.transfers) {
      if (bytes == 0) continue;
      row.bytes += static_cast<double>(bytes) * weight;
      row.wire += static_cast<double>(wire) * weight;
      row.messages += std::llround(weight);
    }
  }
  std::vector<LinkRow> rows;
  for (const auto& [ends, row] : by_ends)
    if (row.wire > 0) rows.push_back(row);
  std::ranges::stable_sort(rows, {}, &LinkRow::gbs);
  return rows;
}

std::vector<WaitRow> wait_rows(const Job& job) {
  std::vector<WaitRow> rows;
  for (const bool sends : {true, false}) {
    std::array<double, kTimedWaits> totals{};
    // Captures may overlap, so these sums are right only as shares.
    for (const Process& process : job.processes)
      for (const CaptureHeader& capture : process.captures)
        for (unsigned wait = 0; wait < kTimedWaits; ++wait) totals[wait] += capture.totals.waits[sends][wait];
    const double all = std::accumulate(totals.begin(), totals.end(), 0.0);
    if (all <= 0) continue;
    for (const Wait wait : waits_of_step(sends)) rows.push_back({sends, wait, totals[wait] / all});
  }
  return rows;
}

std::vector<ExposureRow> exposure_rows(const Job& job) {
  std::vector<ExposureRow> rows;
  for (const Rank* rank : job.first_rank_of_each_process()) {
    std::map<int, Exposure> by_device;
    for (const CaptureHeader& capture : rank->process->captures) {
      for (const Exposure& one : capture.totals.exposures) {
        Exposure& total = by_device[one.device];
        total = {one.device, total.communication + one.communication, total.exposed + one.exposed};
      }
    }
    for (const auto& [device, total] : by_device) rows.push_back({rank->number, total});
  }
  std::ranges::stable_sort(rows, std::greater(), [](const ExposureRow& row) { return row.exposure.exposed; });
  return rows;
}

}  // namespace ringside::analysis
