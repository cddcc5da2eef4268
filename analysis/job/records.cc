// Adds to a job's records, and drops from them.
#include <algorithm>
#include <unordered_map>

#include "analysis/job/parts.h"

namespace ringside::analysis {
namespace {

// Moves records from the shapes and names of one holder to those of another.
class Rehoming {
 public:
  Rehoming(const NameTable& old_names, Job& job) : old_names_(old_names), job_(job) {}

  void move(MemberRecords& member) {
    for (Op& op : member.ops) op.shape = new_shape(op.shape);
    for (OpenWork& work : member.open) work.function = job_.names.add(work.function, old_names_);
    for (auto& [connection, records] : member.connections)
      for (ProxyStep& step : records.steps) step.function = job_.names.add(step.function, old_names_);
  }

  void move(std::vector<ringside_digest>& digests) {
    for (ringside_digest& digest : digests)
      digest.function = static_cast<std::uint8_t>(job_.names.add(Name{digest.function}, old_names_));
  }

 private:
  const Shape* new_shape(const Shape* old) {
    const Shape*& known = shapes_[old];
    if (known) return known;
    Shape shape = *old;
    for (Name* name : {&shape.function, &shape.datatype, &shape.algorithm, &shape.protocol})
      *name = job_.names.add(*name, old_names_);
    return known = job_.shapes.keep(shape);
  }

  const NameTable& old_names_;
  Job& job_;
  std::unordered_map<const Shape*, const Shape*> shapes_;
};

// Of the records of one operation, the one that knows most stays.
void order_ops(std::vector<Op>& ops) {
  // Calls that come in turn are a worst case of std::sort.
  std::stable_sort(ops.begin(), ops.end(), [](const Op& left, const Op& right) {
    if (const auto order = left.key() <=> right.key(); std::is_neq(order)) return std::is_lt(order);
    const auto ignorance = [](const Op& op) {
      return std::tuple(op.shape->only_position, op.shape->is_open(), -op.end());
    };
    return ignorance(left) < ignorance(right);
  });
  const auto same = [](const Op& left, const Op& right) {
    const bool numbers_repeat = left.shape->flags & flag::kCopyEngine;
    return left.key() == right.key() && (!numbers_repeat || std::abs(left.call - right.call) < kMicrosecond);
  };
  // A map only guesses when it was called.
  for (auto best = ops.begin(), op = best; op != ops.end(); ++op) {
    if (!same(*best, *op)) best = op;
    if (best->shape->from_map && !op->shape->from_map) best->call = op->call;
    if (best->task == 0) best->task = op->task;
  }
  ops.erase(std::unique(ops.begin(), ops.end(), same), ops.end());
}

// A call that returns becomes an operation with another key, so it is only missing from what is written
// later.
void drop_calls_that_returned(Process& process) {
  // A map's list of what is open is older than its heartbeat.
  const Nanos shown_until = std::max(process.last_written(CaptureType::kMap) - kSecond,
                                     process.last_written(CaptureType::kDump) - kMillisecond);
  for (CommMember& member : process.members)
    std::erase_if(member.ops, [&](const Op& op) { return op.shape->is_in_call() && op.end() < shown_until; });
}

// What a dump showed waiting has ended by the time that the process says so, though its file may be too small
// to have each of those operations.
void drop_waits_that_ended(Process& process) {
  Nanos resumed_at = 0;
  for (const CaptureHeader& capture : process.captures)
    if (capture.reason == "resumed") resumed_at = std::max(resumed_at, capture.stopped - kMillisecond);
  for (CommMember& member : process.members) {
    std::erase_if(member.ops, [&](const Op& op) { return op.shape->is_open() && op.end() < resumed_at; });
    if (member.open_as_of < resumed_at) member.open.clear();
    // The operation that stood still may be moving, with no step of it ended yet.
    member.last_progress = std::max(member.last_progress, resumed_at);
  }
}

void order_steps(std::vector<ProxyStep>& steps) {
  std::sort(steps.begin(), steps.end(), [](const ProxyStep& left, const ProxyStep& right) {
    return left.id != right.id ? left.id < right.id : left.time < right.time;
  });
  const auto same = [](const ProxyStep& left, const ProxyStep& right) { return left.id == right.id; };
  steps.erase(std::unique(steps.begin(), steps.end(), same), steps.end());
}

void absorb(CommMember& member, MemberRecords& more, Nanos as_of) {
  if (member.name.empty()) member.name = more.name;
  member.is_closed |= more.is_closed;
  member.nodes = std::max(member.nodes, more.nodes);
  member.ranks = std::max(member.ranks, more.ranks);
  member.gpu_timing = std::max(member.gpu_timing, more.gpu_timing);
  member.viewer_pid = std::min(member.viewer_pid, more.viewer_pid);
  member.last_progress = std::max(member.last_progress, more.last_progress);
  if (!more.open.empty() && as_of >= member.open_as_of) {
    member.open = std::move(more.open);
    member.open_as_of = as_of;
  }
  move_to_end(member.ops, more.ops);
  move_to_end(member.sendings, more.sendings);
  for (auto& [connection, records] : more.connections) member.connections[connection].absorb(records);
}

CommMember& member_for(Process& process, const MemberRecords& records) {
  const auto is_before = [&](const CommMember& member) {
    return std::pair(member.comm, member.rank) < std::pair(records.comm, records.rank);
  };
  const auto place = std::partition_point(process.members.begin(), process.members.end(), is_before);
  if (place != process.members.end() && place->comm == records.comm && place->rank == records.rank)
    return *place;
  return *process.members.insert(
      place, CommMember{{.comm = records.comm, .rank = records.rank, .viewer_pid = records.viewer_pid}});
}

// A new one has no capture yet.
Process& process_for(Job& job, const ProcessKey& key) {
  const auto is_before = [&](const Process& process) { return process.identity().process() < key; };
  const auto place = std::partition_point(job.processes.begin(), job.processes.end(), is_before);
  if (place != job.processes.end() && place->identity().process() == key) return *place;
  return *job.processes.emplace(place);
}

// A map says how things stand at one moment, so only the latest counts. False if `map` is not that one.
bool make_way_for(const CaptureHeader& map, Process& process) {
  const auto earlier =
      std::find_if(process.captures.begin(), process.captures.end(), [&](const CaptureHeader& capture) {
        return capture.type == CaptureType::kMap && capture.map_user == map.map_user;
      });
  if (earlier == process.captures.end()) return true;
  if (earlier->end() > map.end()) return false;
  for (CommMember& member : process.members) {
    std::erase_if(member.ops, [](const Op& op) { return op.shape->from_map; });
    if (member.open_as_of == earlier->end()) member.open.clear();
  }
  process.captures.erase(earlier);
  return true;
}

void add_capture(Job& job, Capture& capture) {
  Process& process = process_for(job, capture.process());
  if (capture.type == CaptureType::kMap && !make_way_for(capture, process)) return;
  keep_forwarded(capture, process);
  // A dump's ranges are in a trace or a map too, or too few to compare.
  if (capture.type != CaptureType::kDump) process.add_readings(std::move(capture.readings));
  if (process.environment.empty()) process.environment = std::move(capture.environment);
  if (capture.ending) process.ending = std::move(*capture.ending);
  Rehoming rehoming(capture.names, job);
  rehoming.move(capture.digests);
  if (!capture.digests.empty()) process.digests = std::move(capture.digests);
  for (MemberRecords& records : capture.members) {
    rehoming.move(records);
    absorb(member_for(process, records), records, capture.end());
  }
  const auto place =
      std::partition_point(process.captures.begin(), process.captures.end(),
                           [&](const CaptureHeader& other) { return other.end() <= capture.end(); });
  process.captures.insert(place, std::move(static_cast<CaptureHeader&>(capture)));
}

bool are_of_one_series(const Op& left, const Op& right) {
  OpKey key = left.key();
  key.number = right.number;
  return key == right.key();
}

// The last of a series stays as a position, or its rank would seem never to have got that far.
void drop_ops_outside(Period period, CommMember& member, ShapeSet& shapes) {
  std::vector<Op> kept;
  for (std::size_t index = 0; index < member.ops.size(); ++index) {
    const Op& op = member.ops[index];
    const bool is_last = index + 1 == member.ops.size() || !are_of_one_series(op, member.ops[index + 1]);
    if (period.contains(op.end()) || (op.shape->is_open() && op.end() > period.end)) {
      kept.push_back(op);
    } else if (is_last) {
      const Shape position{.peer = op.shape->peer,
                           .flags = op.key().counted_apart,
                           .function = op.shape->function,
                           .from_map = op.shape->from_map,
                           .only_position = true};
      kept.push_back({shapes.keep(position), op.number, op.task, op.call, op.end(), 0, 0});
    }
  }
  member.ops = std::move(kept);
}

void drop_steps_outside(Period period, CommMember& member) {
  std::erase_if(member.sendings,
                [period](const Sending& sending) { return !period.contains(sending.first_ready); });
  const auto is_outside = [period](const auto& record) { return !period.contains(record.time); };
  for (auto& [connection, records] : member.connections) {
    std::erase_if(records.steps, is_outside);
    std::erase_if(records.sampled_steps, is_outside);
    std::erase_if(records.sampled_ops, is_outside);
  }
}

void drop_captures_outside(Period period, std::vector<CaptureHeader>& captures) {
  const Nanos time = period.start;
  const auto is_old = [time](const CaptureHeader& capture) { return capture.end() < time; };
  captures.erase(captures.begin(), std::partition_point(captures.begin(), captures.end() - 1, is_old));
  for (CaptureHeader& capture : captures) {
    if (is_old(capture) || capture.first_event > period.end) capture.totals = {};
    capture.first_event = std::min(std::max(capture.first_event, time), capture.last_event);
    capture.last_event = std::max(std::min(capture.last_event, period.end), capture.first_event);
    capture.covered = common_to(capture.covered, {period});
    capture.watched = common_to(capture.watched, {period});
    std::erase_if(capture.training_steps,
                  [period](const TrainingStep& step) { return !period.contains(step.period.end); });
  }
}

}  // namespace

void Job::append(std::vector<Capture> captures) {
  for (Capture& capture : captures) add_capture(*this, capture);
  for (Process& process : processes) {
    for (CommMember& member : process.members) order_ops(member.ops);
    drop_calls_that_returned(process);
    drop_waits_that_ended(process);
  }
  return_forwarded(*this);
  for (Process& process : processes) {
    for (CommMember& member : process.members) {
      share_arrivals_in_groups(member, shapes);
      for (auto& [connection, records] : member.connections) order_steps(records.steps);
    }
  }
  connect();
}

void Job::keep_within(Period period) {
  if (from_maps) from_maps->keep_within(period);
  // What is left moves to new tables, so that those of a job that never ends do not grow.
  ShapeSet old_shapes = std::exchange(shapes, {});
  const NameTable old_names = std::exchange(names, {});
  Rehoming rehoming(old_names, *this);
  for (Process& process : processes) {
    drop_captures_outside(period, process.captures);
    rehoming.move(process.digests);
    std::erase_if(process.readings,
                  [period](const Reading& one) { return one.end < period.start || one.start > period.end; });
    std::erase_if(process.forwarded, [period](const Forwarded& work) { return work.as_of < period.start; });
    for (CommMember& member : process.members) {
      drop_ops_outside(period, member, old_shapes);
      drop_steps_outside(period, member);
      if (member.open_as_of < period.start) member.open.clear();
      rehoming.move(member);
      order_ops(member.ops);  // learned names may have new ids
    }
  }
  connect();
}

}  // namespace ringside::analysis
