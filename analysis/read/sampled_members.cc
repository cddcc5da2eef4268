#include "analysis/read/sampled_members.h"

#include <algorithm>
#include <span>

#include "common/model/arrival.h"

namespace ringside::analysis {
namespace {

using Samples = std::span<const StoredEvent>;

// Samples of one series share these, and a count that goes up by one with each operation.
auto series_of(const StoredEvent& sample) {
  const Event& event = sample.event;
  return std::tuple(sample.comm.hash, event.rank, event.kind, event.function,
                    event.flags & (flag::kApiOnly | flag::kCopyEngine | flag::kForeign),
                    event.kind == Kind::kColl ? -1 : event.peer);
}

bool is_of_use(const StoredEvent& sample) {
  const Event& event = sample.event;
  if (event.has(flag::kUnfinished)) return false;
  if (event.kind == Kind::kFabric) return true;
  const bool is_wanted =
      is_task(event.kind) || event.kind == Kind::kProxyOp || event.kind == Kind::kProxyStep;
  return is_wanted && sample.comm.hash != 0 && event.rank >= 0;
}

void order_and_drop_copies(std::vector<StoredEvent>& samples) {
  const auto identity = [](const StoredEvent& sample) {
    const Event& event = sample.event;
    const int step = event.kind == Kind::kProxyStep ? event.transfer.step : 0;
    const auto on_fabric = event.kind == Kind::kFabric ? std::pair(event.fabric.nic, event.fabric.step)
                                                       : std::pair(Name::kNone, 0);
    return std::tuple(series_of(sample), event.seq, event.replay, event.flags, event.channel, step,
                      static_cast<double>(event.start), on_fabric, event.bytes, event.duration());
  };
  std::ranges::sort(samples, {}, identity);
  const auto same = [&](const StoredEvent& left, const StoredEvent& right) {
    return identity(left) == identity(right);
  };
  samples.erase(std::unique(samples.begin(), samples.end(), same), samples.end());
}

// By chance a series has more or fewer samples than its weight says, which would make ranks that meet in
// different communicators seem to differ. Its numbers may tell how often it really ran.
std::optional<double> correction_for(Samples series, const Capture& capture) {
  const Event &first = series.front().event, &last = series.back().event;
  const auto own_span = static_cast<double>(last.end - first.end);
  // A graph's replays advance one number or the other.
  const bool by_replay = first.seq == last.seq;
  const auto has_first_replay = [&](const StoredEvent& one) { return one.event.replay == first.replay; };
  const std::uint64_t count = by_replay ? last.replay - first.replay : last.seq - first.seq;
  if (own_span <= 0 || count == 0 || first.has(flag::kCopyEngine)) return std::nullopt;
  if (!by_replay && !std::ranges::all_of(series, has_first_replay)) return std::nullopt;
  // It may have run for a few of its usual gaps before the first sample and after the last.
  const auto gaps = static_cast<double>(series.size() - 1);
  const double span =
      std::min(static_cast<double>(capture.last_event - capture.first_event), own_span * (gaps + 6) / gaps);
  double weights = 0;
  for (const StoredEvent& one : series) weights += one.weight;
  return static_cast<double>(count) * span / own_span / weights;
}

void add_tasks(Samples series, MemberRecords& member, Capture& capture) {
  const double correction = correction_for(series, capture).value_or(1);
  for (const auto& [task, comm, weight] : series) {
    const Arrival arrival = arrival_of(task);
    Shape shape = Shape::of(task);
    shape.arrival_known = arrival.is_known;
    shape.weight = std::lround(std::clamp(weight * correction, 1.0, 1e9));
    member.ops.push_back({capture.shapes.keep(shape), op_number(task), 0, arrival.time, arrival.time,
                          static_cast<float>(task.end - arrival.time), static_cast<float>(task.duration())});
  }
}

using Connections = std::map<Connection, ConnectionRecords>;

void add_proxy_ops(Samples ops, Connections& connections) {
  for (const auto& [op, comm, weight] : ops) {
    const Nanos wire = op.waits[kWireWait];
    connections[connection_of(op)].sampled_ops.push_back(
        {op.end, static_cast<double>(wire) * weight,
         static_cast<double>(std::min(wire, op.duration())) * weight});
  }
}

void add_steps(Samples steps, Connections& connections, WaitTotals& waits) {
  for (const auto& [step, comm, weight] : steps) {
    const bool sends = step.has(flag::kSend);
    for (const Wait wait : waits_of_step(sends))
      waits[sends][wait] += static_cast<double>(step.waits[wait]) * weight;
    connections[connection_of(step)].sampled_steps.push_back({step.end,
                                                              static_cast<std::uint32_t>(step.bytes), weight,
                                                              static_cast<float>(step.waits[kWireWait])});
  }
}

void add_transfers(Samples series, Connections& connections, Capture& capture) {
  if (series.front().event.kind == Kind::kProxyOp) {
    add_proxy_ops(series, connections);
  } else {
    add_steps(series, connections, capture.totals.waits);
  }
}

void add_series(Samples series, Capture& capture) {
  const auto& [first, comm, weight] = series.front();
  if (first.kind == Kind::kFabric) {
    for (const StoredEvent& post : series)
      capture.totals.rails[std::string(capture.names[post.event.fabric.nic])].add(post.event, post.weight);
    return;
  }
  if (first.has(flag::kForeign) && !is_task(first.kind)) {
    add_transfers(series,
                  capture.forwarded.emplace_back(Forwarded{.comm = comm.hash, .rank = first.rank}).sampled,
                  capture);
    return;
  }
  if (capture.members.empty() || capture.members.back().comm != comm.hash ||
      capture.members.back().rank != first.rank)
    capture.members.push_back({.comm = comm.hash, .rank = first.rank, .ranks = comm.ranks});
  MemberRecords& member = capture.members.back();
  // The one that numbers its ranks as the launcher does was most likely made first.
  member.viewer_pid = first.rank == capture.rank ? 0 : 1;
  if (is_task(first.kind)) {
    add_tasks(series, member, capture);
  } else {
    add_transfers(series, member.connections, capture);
  }
}

}  // namespace

void fill_from_samples(Capture& capture, std::vector<StoredEvent> samples) {
  std::erase_if(samples, [](const StoredEvent& sample) { return !is_of_use(sample); });
  order_and_drop_copies(samples);
  capture.type = CaptureType::kSamples;
  capture.events = samples.size();
  for (const StoredEvent& sample : samples) {
    capture.first_event = std::min(capture.first_event, sample.event.start);
    capture.last_event = std::max(capture.last_event, sample.event.end);
  }
  capture.started = capture.first_event;
  capture.stopped = capture.last_event;
  for (auto first = samples.begin(); first != samples.end();) {
    const auto last = std::find_if(
        first, samples.end(), [&](const StoredEvent& one) { return series_of(one) != series_of(*first); });
    add_series({first, last}, capture);
    first = last;
  }
}

}  // namespace ringside::analysis
