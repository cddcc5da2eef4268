#include "cli/read/sampled_members.h"

#include <span>

#include "model/sample.h"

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
// different communicators seem to differ. Its numbers tell how often it really ran.
double correction_for(Samples series, const Capture& capture) {
  const ringside_sample &first = series.front(), &last = series.back();
  const auto own_span = static_cast<double>(end_of(last) - end_of(first));
  const auto is_counted = [](const ringside_sample& one) {
    return one.replay == 0 && !(one.flags & flag::kCopyEngine);
  };
  if (own_span <= 0 || last.seq <= first.seq || !std::ranges::all_of(series, is_counted)) return 1;
  // It may have run for a few of its usual gaps before the first sample and after the last.
  const auto gaps = static_cast<double>(series.size() - 1);
  const double span =
      std::min(static_cast<double>(capture.last_event - capture.first_event), own_span * (gaps + 6) / gaps);
  double weights = 0;
  for (const ringside_sample& one : series) weights += one.weight;
  return static_cast<double>(last.seq - first.seq) * span / own_span / weights;
}

void add_sampled_tasks(Samples series, Member& member, Capture& capture) {
  const double correction = correction_for(series, capture);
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
        .weight = static_cast<std::uint32_t>(
            std::clamp(task.weight * correction + 0.5, 1.0, 1e9))};  // NOLINT(bugprone-incorrect-roundings)
    const Nanos arrival = end_of(task) - blocked.value_or(task.duration_ns);
    member.ops.push_back({capture.keep(shape), op_number(task.seq, task.replay), arrival, arrival,
                          static_cast<float>(end_of(task) - arrival), static_cast<float>(task.duration_ns)});
  }
}

void add_sampled_steps(Samples steps, Member& member) {
  for (const ringside_sample& step : steps) {
    const bool sends = step.flags & flag::kSend;
    for (const Wait wait : waits_of_step(sends))
      member.waits[sends][wait] += static_cast<double>(waits_of(step)[wait]) * step.weight;
    member.sampled_steps[{step.peer, step.channel, sends, Shape{.function = Name{step.function}}.is_p2p()}]
        .push_back(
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
    is_task(Kind{first->kind}) ? add_sampled_tasks({first, last}, member, capture)
                               : add_sampled_steps({first, last}, member);
  }
}

}  // namespace ringside::cli
