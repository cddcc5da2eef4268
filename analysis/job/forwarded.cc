// Under PXN a rank's sends are in the captures of the sibling that ran them. These give them back.
#include <algorithm>
#include <unordered_map>

#include "analysis/job/parts.h"
#include "analysis/read/step_log.h"
#include "common/model/arrival.h"

namespace ringside::analysis {
namespace {

struct OwnOp {
  CommMember* member = nullptr;
  Op* op = nullptr;
};

// Finds the rank and the operation that a sibling's proxy operation was for.
class Owners {
 public:
  explicit Owners(Job& job) {
    for (Process& process : job.processes) {
      by_pid_.emplace(std::pair(process.identity().host, process.identity().pid), &process);
      for (CommMember& member : process.members) members_[{member.comm, member.rank}] = &member;
    }
  }

  CommMember* member(std::uint64_t comm, int rank) const {
    const auto found = members_.find({comm, rank});
    return found == members_.end() ? nullptr : found->second;
  }

  // Only a trace or a dump has the pid and the task's id, but they are sure where the rest is a guess.
  OwnOp op_of_task(const Process& carrier, const Forwarded& work, std::uint64_t task) {
    const auto [first, last] = by_pid_.equal_range({carrier.identity().host, work.pid});
    for (auto entry = first; entry != last; ++entry) {
      const auto& ops = ops_of(*entry->second);
      const auto found = ops.find(task);
      if (found != ops.end() && found->second.member->rank == work.rank) return found->second;
    }
    return {};
  }

 private:
  using ByTask = std::unordered_map<std::uint64_t, OwnOp>;

  const ByTask& ops_of(Process& process) {
    const auto [place, is_new] = by_task_.try_emplace(&process);
    if (!is_new) return place->second;
    for (CommMember& member : process.members)
      for (Op& op : member.ops)
        if (op.task != 0) place->second[op.task] = {&member, &op};
    return place->second;
  }

  std::multimap<std::pair<std::string, std::int64_t>, Process*> by_pid_;
  std::map<std::pair<std::uint64_t, int>, CommMember*> members_;
  std::map<const Process*, ByTask> by_task_;
};

int rank_of_carrier(const Process& carrier, std::uint64_t comm) {
  const auto found = std::ranges::find(carrier.members, comm, &CommMember::comm);
  return found == carrier.members.end() ? -1 : found->rank;
}

// Its span grows by that of a proxy operation. Times from the GPU need nothing.
void cover(Op& op, const Event& work, Nanos base, ShapeSet& shapes) {
  if (op.shape->source > Source::kProxy) return;
  Period span{time_after(base, work.start), time_after(base, work.end)};
  if (op.shape->source == Source::kProxy)
    span = {std::min(span.start, op.end() - static_cast<Nanos>(op.duration)), std::max(span.end, op.end())};
  op.span(op.shape->arrival_known ? op.arrival : span.start, span.end);
  op.duration = static_cast<float>(span.end - span.start);
  shapes.alter(op, [](Shape& shape) { shape.source = Source::kProxy; });
}

void note_ready(Op& op, Nanos ready, ShapeSet& shapes) {
  if (op.shape->source != Source::kProxy || !starts_by_sending(op.shape->function)) return;
  op.span(std::min({ready, op.end(), op.shape->arrival_known ? op.arrival : kForever}), op.end());
  shapes.alter(op, [](Shape& shape) { shape.arrival_known = true; });
}

void add_connections(std::map<Connection, ConnectionRecords>& connections, const Process& carrier,
                     CommMember& member) {
  for (auto& [connection, records] : connections) {
    records.via = rank_of_carrier(carrier, member.comm);
    member.connections[connection].absorb(records);
  }
  connections.clear();
}

void return_steps(Forwarded& work, const Process& carrier, Owners& owners, Job& job) {
  std::map<CommMember*, std::unordered_map<Op*, TaskSteps>> tasks;
  for (const auto& [connection, steps] : work.steps)
    for (const RawStep& step : steps)
      if (const auto [member, op] = owners.op_of_task(carrier, work, step.task); op)
        tasks[member].try_emplace(op, TaskSteps{op->shape->function, op->number, op->shape->in_tree()});
  for (auto& entry : tasks) {
    auto& own = entry.second;
    const auto find = [&](std::uint64_t task) {
      const auto found = own.find(owners.op_of_task(carrier, work, task).op);
      return found == own.end() ? nullptr : &found->second;
    };
    std::map<Connection, ConnectionRecords> connections;
    sort_into_connections(work.steps, find, work.base, job.names, connections);
    add_connections(connections, carrier, *entry.first);
    for (const auto& [op, steps] : own) {
      if (steps.sending.first_ready == kForever) continue;
      note_ready(*op, time_after(work.base, steps.sending.first_ready), job.shapes);
      steps.add_own_sendings(work.base, entry.first->sendings);
    }
  }
}

void return_ended(Forwarded& work, const Process& carrier, Owners& owners, Job& job) {
  std::erase_if(work.ended, [&](const Event& ended) {
    const auto [member, op] = owners.op_of_task(carrier, work, ended.task);
    if (!op) return false;
    cover(*op, ended, work.base, job.shapes);
    member->last_progress = std::max(member->last_progress, time_after(work.base, ended.end));
    return true;
  });
  return_steps(work, carrier, owners, job);
  if (CommMember* member = owners.member(work.comm, work.rank))
    add_connections(work.sampled, carrier, *member);
}

// What was open may have ended since, so it is marked anew from the latest captures.
void forget_open(CommMember& member, ShapeSet& shapes) {
  std::erase_if(member.open, [](const OpenWork& work) { return work.carrier != nullptr; });
  for (Op& op : member.ops) {
    if (!op.shape->open_in_sibling) continue;
    shapes.alter(op, [](Shape& shape) {
      shape.open_in_sibling = false;
      shape.flags |= flag::kEndUnseen;
    });
  }
}

// A rank's own map lacks an operation that had no network work of its own.
Op& op_named_by(const Event& work, Nanos time, CommMember& member, ShapeSet& shapes) {
  const Shape position{.peer = is_p2p(work.function) ? work.peer : -1,
                       .function = work.function,
                       .from_map = true,
                       .only_position = true};
  const Op op{shapes.keep(position), op_number(work), 0, time, time, 0, 0};
  const auto place = std::ranges::lower_bound(member.ops, op.key(), {}, &Op::key);
  // Before ABI 5 the carrier counts only the replays that it sends for, so its number may lag.
  if (work.replay > 0 && !work.has(flag::kGraph)) {
    const auto is_later_replay = [&](const Op& own) {
      return own.shape->function == work.function && own.seq() == op.seq();
    };
    const auto last = std::find_if_not(place, member.ops.end(), is_later_replay);
    const auto open = std::find_if(place, last, [](const Op& own) { return own.shape->is_open(); });
    if (open != last) return *open;
  }
  return place != member.ops.end() && place->key() == op.key() ? *place : *member.ops.insert(place, op);
}

void mark_open(const Event& open, const Forwarded& work, const Process& carrier, CommMember& member, Op& op,
               ShapeSet& shapes) {
  Event event = open;
  event.function = op.shape->function;
  OpenWork& added = member.open.emplace_back(OpenWork::of(event));
  added.number = op.number;
  added.carrier = &carrier;
  member.last_progress = std::max(member.last_progress, time_after(work.base, work.last_progress));
  cover(op, open, work.base, shapes);
  if (op.shape->is_open()) return;
  shapes.alter(op, [](Shape& shape) {
    shape.open_in_sibling = true;
    shape.flags = (shape.flags | flag::kUnfinished) & ~flag::kEndUnseen;
  });
}

void return_open(Job& job, Owners& owners) {
  struct Unplaced {
    const Event* open;
    const Forwarded* work;
    const Process* carrier;
  };
  std::vector<Unplaced> unplaced;
  for (const Process& carrier : job.processes) {
    for (const Forwarded& work : carrier.forwarded) {
      for (const Event& open : work.open) {
        if (const auto [member, op] = owners.op_of_task(carrier, work, open.task); op) {
          mark_open(open, work, carrier, *member, *op, job.shapes);
        } else if (open.function >= Name::kBroadcast && open.function <= Name::kSend) {
          unplaced.push_back({&open, &work, &carrier});
        }
      }
    }
  }
  // Last, as these move operations that `owners` points to.
  for (const auto& [open, work, carrier] : unplaced)
    if (CommMember* member = owners.member(work->comm, work->rank))
      mark_open(*open, *work, *carrier, *member,
                op_named_by(*open, time_after(work->base, open->start), *member, job.shapes), job.shapes);
}

}  // namespace

// A dump or a map shows all that is open, so it outdates what earlier captures showed.
void keep_forwarded(Capture& capture, Process& process) {
  for (Forwarded& work : capture.forwarded) {
    work.as_of = capture.end();
    process.forwarded.push_back(std::move(work));
  }
  const auto shown_until = [](const CaptureHeader& one) {
    return one.type == CaptureType::kDump || one.type == CaptureType::kMap ? one.end() : 0;
  };
  Nanos latest = shown_until(capture);
  for (const CaptureHeader& other : process.captures) latest = std::max(latest, shown_until(other));
  for (Forwarded& work : process.forwarded)
    if (work.as_of < latest) work.open.clear();
}

void return_forwarded(Job& job) {
  for (Process& process : job.processes)
    for (CommMember& member : process.members) forget_open(member, job.shapes);
  Owners owners(job);
  for (Process& carrier : job.processes)
    for (Forwarded& work : carrier.forwarded) return_ended(work, carrier, owners, job);
  return_open(job, owners);
  for (Process& carrier : job.processes) std::erase_if(carrier.forwarded, std::mem_fn(&Forwarded::empty));
}

}  // namespace ringside::analysis
