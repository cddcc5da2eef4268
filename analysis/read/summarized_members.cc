#include "analysis/read/summarized_members.h"

#include <algorithm>
#include <climits>

#include "analysis/read/member_builder.h"
#include "common/model/summary.h"

namespace ringside::analysis {
namespace {

bool is_of_a_rank(const StoredEvent& stored) {
  const Event& event = stored.event;
  const bool is_known =
      event.kind <= Kind::kP2pGroup && event.kind != Kind::kFabric && event.source <= Source::kGpuPolled;
  return is_known && stored.comm.hash != 0 && event.rank >= 0;
}

using Builders = std::map<std::pair<std::uint64_t, int>, MemberBuilder>;

// Whether one is still open is for the map's state to say. Returns how many it added.
std::size_t add_pending_calls(const std::vector<ringside_summary>& summaries, Builders& builders) {
  std::map<std::uint64_t, StoredEvent> pending;
  for (const ringside_summary& summary : summaries)
    if (summary.is_pending && is_task(Kind{summary.event.kind}))
      pending.try_emplace(summary.task, event_of(summary));
  for (const ringside_summary& summary : summaries)
    if (!summary.is_pending && is_task(Kind{summary.event.kind})) pending.erase(summary.task);
  // A call that NCCL has not launched is numbered apart, and takes another number when it is.
  std::erase_if(pending, [](const auto& entry) {
    return !is_of_a_rank(entry.second) || entry.second.event.has(flag::kApiOnly);
  });
  for (const auto& [task, stored] : pending) {
    MemberBuilder& builder = builders[{stored.comm.hash, stored.event.rank}];
    stored.event.has(flag::kUnfinished) ? builder.add_call(stored) : builder.add_summary(stored);
  }
  return pending.size();
}

void forget_times(Op& op, ShapeSet& shapes) {
  Shape shape = *op.shape;
  shape.source = Source::kEnqueueOnly;
  shape.arrival_known = false;
  op = {shapes.keep(shape), op.number, op.task, op.call, op.call, 0, 0};
}

// A group that was cut in two leaves sends and receives that seem to be alone, as a pipeline's are. But those
// also come between groups.
void forget_remains_of_groups(MemberRecords& member, const std::vector<Period>& covered, ShapeSet& shapes) {
  const auto window_of = [&](const Op& op) {
    return std::ranges::upper_bound(covered, op.end(), {}, &Period::start) - covered.begin();
  };
  std::map<std::ptrdiff_t, Period> grouped_calls;
  std::vector<Op*> lone;
  for (Op& op : member.ops) {
    if (!op.shape->is_p2p() || !op.shape->is_timed()) continue;
    if (op.shape->group_size == 1) {
      lone.push_back(&op);
      continue;
    }
    Period& calls = grouped_calls.try_emplace(window_of(op), Period{op.call, op.call}).first->second;
    calls = {std::min(calls.start, op.call), std::max(calls.end, op.call)};
  }
  const auto is_between_groups = [&](const Op* op) {
    const auto calls = grouped_calls.find(window_of(*op));
    return calls != grouped_calls.end() && calls->second.contains(op->call);
  };
  if (grouped_calls.empty() || std::ranges::any_of(lone, is_between_groups)) return;
  for (Op* op : lone) forget_times(*op, shapes);
}

void keep_to(const std::vector<Period>& covered, Capture& capture) {
  const auto is_outside = [&](Nanos start, Nanos end) { return !holds(covered, {start, end}); };
  const bool is_cut = is_outside(capture.first_event, capture.last_event);
  capture.covered = common_to(covered, {{capture.first_event, capture.last_event}});
  if (!is_cut) return;
  for (MemberRecords& member : capture.members) {
    for (Op& op : member.ops)
      if (op.shape->source != Source::kEnqueueOnly && !op.shape->is_open() &&
          is_outside(op.end() - static_cast<Nanos>(op.duration), op.end()))
        forget_times(op, capture.shapes);
    forget_remains_of_groups(member, covered, capture.shapes);
    std::erase_if(member.sendings,
                  [&](const Sending& one) { return is_outside(one.first_ready, one.first_ready); });
    for (auto& [connection, records] : member.connections)
      std::erase_if(records.steps, [&](const ProxyStep& step) { return is_outside(step.time, step.time); });
  }
  for (Forwarded& work : capture.forwarded) {
    std::erase_if(work.ended, [&](const Event& op) { return is_outside(op.start, op.end); });
    for (auto& [connection, steps] : work.steps)
      std::erase_if(steps, [&](const RawStep& step) { return is_outside(step.wire_start, step.wire_end); });
  }
}

}  // namespace

void fill_from_summaries(Capture& capture, const Snapshot& snapshot) {
  capture.type = CaptureType::kSummaries;
  Builders builders;
  std::vector<Period> gaps;
  for (const ringside_summary& summary : snapshot.summaries) {
    if (summary.is_pending || is_reading(summary)) continue;
    const StoredEvent stored = event_of(summary);
    const Period period{stored.event.start, stored.event.end};
    if (summary.event.kind == RINGSIDE_SUMMARY_GAP) {
      gaps.push_back(period);
      continue;
    }
    if (summary.event.kind == RINGSIDE_SUMMARY_TRAINING_STEP) {
      capture.training_steps.push_back({summary.event.step, period});
    } else if (is_of_a_rank(stored)) {
      builders[{stored.comm.hash, stored.event.rank}].add_summary(stored);
    } else {
      continue;
    }
    ++capture.events;
    capture.first_event = std::min(capture.first_event, period.start);
    capture.last_event = std::max(capture.last_event, period.end);
  }
  capture.events += add_pending_calls(snapshot.summaries, builders);
  for (auto& [place, builder] : builders) {
    builder.add_forwarded_to(capture);
    builder.member().viewer_pid = UINT_MAX;
    if (builder.member().comm != 0) std::move(builder).add_to(capture);
  }
  gaps = united(std::move(gaps));
  const Nanos busy_until = gaps.empty() ? 0 : std::min(gaps.back().end, checked_time(snapshot.heartbeat));
  capture.watched =
      common_to(snapshot.covered, {{capture.first_event, std::max(capture.last_event, busy_until)}});
  capture.covered = without(snapshot.covered, gaps);
  const Nanos until = snapshot.is_cut_off
                          ? kForever
                          : std::min(snapshot.summarized_until(), checked_time(snapshot.heartbeat));
  capture.unrecorded = without({{capture.process_start, until}}, capture.covered);
}

void keep_to_common_times(const std::vector<Capture*>& summaries) {
  std::vector<Period> common{kAlways};
  for (const Capture* capture : summaries) common = common_to(common, capture->covered);
  for (Capture* capture : summaries) keep_to(common, *capture);
}

}  // namespace ringside::analysis
