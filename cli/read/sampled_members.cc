#include "cli/read/sampled_members.h"

#include <span>

#include "common/model/sample.h"

namespace ringside::cli {
namespace {

using Samples = std::span<const ringside_sample>;

// Samples of one series share these, and a count that goes up by one with each operation.
auto series_of(const ringside_sample& sample) {
  const bool has_peer = Kind{sample.kind} != Kind::kColl;
  return std::tuple(sample.comm, sample.rank, sample.kind, sample.function,
                    sample.flags & (flag::kApiOnly | flag::kCopyEngine), has_peer ? sample.peer : -1);
}

// By chance a series has more or fewer samples than its weight says, which would make ranks that meet in
// different communicators seem to differ. Its numbers may tell how often it really ran.
std::optional<double> correction_for(Samples series, const Capture& capture) {
  const ringside_sample &first = series.front(), &last = series.back();
  const auto own_span = static_cast<double>(end_of(last) - end_of(first));
  // A graph's replays advance one number or the other.
  const bool by_replay = first.seq == last.seq;
  const auto by_seq = [&](const ringside_sample& one) { return one.replay == first.replay; };
  const std::uint64_t count = by_replay ? last.replay - first.replay : last.seq - first.seq;
  if (own_span <= 0 || count == 0 || (first.flags & flag::kCopyEngine)) return std::nullopt;
  if (!by_replay && !std::ranges::all_of(series, by_seq)) return std::nullopt;
  // It may have run for a few of its usual gaps before the first sample and after the last.
  const auto gaps = static_cast<double>(series.size() - 1);
  const double span =
      std::min(static_cast<double>(capture.last_event - capture.first_event), own_span * (gaps + 6) / gaps);
  double weights = 0;
  for (const ringside_sample& one : series) weights += one.weight;
  return static_cast<double>(count) * span / own_span / weights;
}

void add_sampled_tasks(Samples series, Member& member, Capture& capture) {
  const std::optional<double> correction = correction_for(series, capture);
  for (const ringside_sample& task : series) {
    const std::optional<Nanos> blocked = blocked_time(task);
    const Shape shape{
        .bytes = task.bytes,
        .peer = task.peer,
        .flags = static_cast<Flags>(task.flags & ~flag::kSend),
        .function = Name{task.function},
        .datatype = Name{task.datatype},
        .source = Source{task.duration_source},
        .arrival_known = blocked.has_value(),
        .is_counted = correction.has_value(),
        .weight = static_cast<std::uint32_t>(std::clamp(task.weight * correction.value_or(1) + 0.5, 1.0,
                                                        1e9))};  // NOLINT(bugprone-incorrect-roundings)
    const Nanos arrival = end_of(task) - blocked.value_or(task.duration_ns);
    member.ops.push_back({capture.keep(shape), op_number(task.seq, task.replay), arrival, arrival,
                          static_cast<float>(end_of(task) - arrival), static_cast<float>(task.duration_ns)});
  }
}

SampledConnection& connection_of(const ringside_sample& sample, Member& member) {
  return member.sampled[{sample.peer, sample.channel, (sample.flags & flag::kSend) != 0,
                         Shape{.function = Name{sample.function}}.is_p2p()}];
}

void add_sampled_proxy_ops(Samples ops, Member& member) {
  for (const ringside_sample& op : ops) {
    SampledConnection& connection = connection_of(op, member);
    connection.waited += static_cast<double>(op.wait_wire_ns) * op.weight;
    connection.busy += static_cast<double>(std::min(op.wait_wire_ns, op.duration_ns)) * op.weight;
  }
}

void add_sampled_steps(Samples steps, Member& member) {
  for (const ringside_sample& step : steps) {
    const bool sends = step.flags & flag::kSend;
    for (const Wait wait : waits_of_step(sends))
      member.waits[sends][wait] += static_cast<double>(waits_of(step)[wait]) * step.weight;
    connection_of(step, member)
        .steps.push_back(
            {static_cast<std::uint32_t>(step.bytes), step.weight, static_cast<float>(step.wait_wire_ns)});
  }
}

}  // namespace

void fill_from_samples(Capture& capture, std::vector<ringside_sample> samples) {
  const auto identity = [](const ringside_sample& one) {
    return std::tuple(series_of(one), one.seq, one.replay, one.flags, one.channel, one.step,
                      static_cast<double>(one.start_unix_ns), one.nic, one.bytes, one.duration_ns);
  };
  std::ranges::sort(samples, {}, identity);
  const auto same = [&](const auto& left, const auto& right) { return identity(left) == identity(right); };
  samples.erase(std::unique(samples.begin(), samples.end(), same), samples.end());
  capture.events = samples.size();
  for (const ringside_sample& sample : samples) {
    capture.first_event = std::min(capture.first_event, sample.start_unix_ns);
    capture.last_event = std::max(capture.last_event, end_of(sample));
  }
  capture.started = capture.first_event;
  capture.stopped = capture.last_event;
  std::erase_if(samples, [&](const ringside_sample& one) {
    if (Kind{one.kind} != Kind::kFabric) return false;
    capture.rails[std::string(text_of(Name{one.nic}))].add(one.bytes, static_cast<Nanos>(one.duration_ns),
                                                           one.flags, one.weight);
    return true;
  });

  for (auto first = samples.begin(), last = first; first != samples.end(); first = last) {
    last = std::find_if(first, samples.end(),
                        [&](const ringside_sample& one) { return series_of(one) != series_of(*first); });
    if (capture.members.empty() || capture.members.back().comm != first->comm ||
        capture.members.back().rank != first->rank)
      capture.members.push_back({.comm = first->comm, .rank = first->rank, .ranks = first->ranks});
    Member& member = capture.members.back();
    // The one that numbers its ranks as the launcher does was most likely made first.
    member.viewer_pid = first->rank == capture.rank ? 0 : 1;
    if (is_task(Kind{first->kind}))
      add_sampled_tasks({first, last}, member, capture);
    else if (Kind{first->kind} == Kind::kProxyOp)
      add_sampled_proxy_ops({first, last}, member);
    else
      add_sampled_steps({first, last}, member);
  }
}

}  // namespace ringside::cli
