#include <climits>

#include "analysis/read/readers.h"
#include "analysis/read/sampled_members.h"
#include "common/base/text.h"
#include "common/model/arrival.h"

namespace ringside::analysis {
namespace {

Capture capture_of_process(const MapReading& reading) {
  const ringside_process& process = reading.process;
  Capture capture;
  capture.path = reading.path;
  // Root's copy of a map, as from `status --save`, stands for the user that it names.
  capture.map_user = reading.id.user == 0 ? process.uid : reading.id.user;
  capture.host = text_of(process.host);
  capture.job = text_of(process.job);
  capture.pid = process.pid;
  capture.rank = checked_rank(process.rank);
  capture.world_size = std::max(checked_rank(process.world_size), 0);
  capture.process_start = checked_time(process.start_unix_ns);
  capture.names = reading.names;
  return capture;
}

void add_position(const ringside_position& position, MemberRecords& member, Capture& capture) {
  if (position.unix_ns == 0) return;
  const Shape shape{.peer = checked_rank(position.peer),
                    .function = Name{position.function},
                    .from_map = true,
                    .only_position = true};
  const Nanos time = checked_time(position.unix_ns);
  member.ops.push_back({capture.shapes.keep(shape), op_number(position.seq, 0), 0, time, time, 0, 0});
}

void add_open_task(const Event& task, MemberRecords& member, Capture& capture) {
  const Arrival arrival = arrival_of(task);
  Shape shape = Shape::of(task);
  shape.arrival_known = arrival.is_known;
  shape.from_map = true;
  // A map has no call times, but lists what is open in their order. These come after any that a dump can
  // have.
  const Nanos call = capture.stopped + std::ssize(member.ops);
  member.ops.push_back({capture.shapes.keep(shape), op_number(task), 0, call, arrival.time,
                        static_cast<float>(task.end - arrival.time), static_cast<float>(task.duration())});
}

void add_open_work(const Event& work, MemberRecords& member) {
  if (work.kind != Kind::kProxyOp) member.last_progress = std::max(member.last_progress, work.start);
  if (work.kind != Kind::kProxyStep && is_open(work.flags)) member.open.push_back(OpenWork::of(work));
}

void add_member(const ringside_communicator& comm, const MapReader::State& state, Capture& capture) {
  MemberRecords& member = capture.members.emplace_back(
      MemberRecords{comm.comm, text_of(comm.name), comm.rank, std::max(checked_rank(comm.ranks), 0)});
  member.nodes = comm.nodes;
  member.viewer_pid = kMaxRanks + capture.members.size();
  member.last_progress = checked_time(comm.last_finished.unix_ns);
  add_position(comm.last_finished, member, capture);
  add_position(comm.last_enqueued, member, capture);
  for (const ringside_sample& open : state.open) {
    if (open.comm != comm.comm || open.rank != comm.rank || (open.flags & flag::kForeign)) continue;
    const Event event = event_of(open).event;
    if (is_task(event.kind)) {
      add_open_task(event, member, capture);
    } else {
      add_open_work(event, member);
    }
  }
}

void add_forwarded(const MapReader::State& state, Capture& capture) {
  std::map<std::pair<std::uint64_t, int>, Forwarded> by_rank;
  for (const ringside_sample& open : state.open) {
    const Event event = event_of(open).event;
    if (!event.has(flag::kForeign) || !is_open(event.flags)) continue;
    Forwarded& work =
        by_rank.try_emplace({open.comm, event.rank}, Forwarded{.comm = open.comm, .rank = event.rank})
            .first->second;
    if (event.kind == Kind::kProxyOp) work.open.push_back(event);
    if (event.kind == Kind::kProxyStep) work.last_progress = std::max(work.last_progress, event.start);
  }
  for (auto& [rank, work] : by_rank) capture.forwarded.push_back(std::move(work));
}

// It has all of the map's communicators, sampled or not, so that ranks get the same numbers.
Capture samples_capture(const MapReading& reading, const Capture& state) {
  Capture capture = capture_of_process(reading);
  std::vector<StoredEvent> samples;
  samples.reserve(reading.samples.size());
  for (const ringside_sample& sample : reading.samples) samples.push_back(event_of(sample));
  fill_from_samples(capture, std::move(samples));
  for (MemberRecords& member : capture.members) member.viewer_pid = UINT_MAX;
  for (const MemberRecords& member : state.members)
    capture.members.push_back(
        {member.comm, member.name, member.rank, member.ranks, member.nodes, member.viewer_pid});
  if (capture.events == 0) capture.first_event = capture.last_event = state.stopped;
  return capture;
}

}  // namespace

void add_map_state(const MapReader::State& state, Capture& capture) {
  add_forwarded(state, capture);
  for (const ringside_communicator& comm : state.communicators)
    if (comm.comm != 0 && checked_rank(comm.rank) >= 0) add_member(comm, state, capture);
}

Capture state_capture(const MapReading& reading) {
  Capture capture = capture_of_process(reading);
  capture.type = CaptureType::kMap;
  capture.reason = text_of(reading.liveness);
  capture.started = capture.process_start;
  capture.stopped = capture.first_event = capture.last_event = checked_time(reading.header.heartbeat_unix_ns);
  capture.dropped = dropped_events(reading.losses);
  add_map_state(reading.state, capture);
  return capture;
}

Capture read_map(const std::string& path, bool with_samples) {
  std::optional<Capture> capture;
  std::string problem;
  MapFollower follower({.paths = {path}, .reads_samples = with_samples, .waits_for_writers = true},
                       [&](const std::string& /*path*/, const std::string& cause) { problem = cause; });
  follower.poll([&](const MapReading& reading) {
    capture = state_capture(reading);
    if (with_samples) capture->samples.push_back(samples_capture(reading, *capture));
  });
  if (!capture) throw std::runtime_error(problem);
  return std::move(*capture);
}

}  // namespace ringside::analysis
