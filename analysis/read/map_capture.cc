#include <climits>

#include "analysis/read/readers.h"
#include "analysis/read/sampled_members.h"
#include "analysis/read/summarized_members.h"
#include "common/base/text.h"
#include "common/model/arrival.h"

namespace ringside::analysis {
namespace {

Capture capture_of_process(const Snapshot& snapshot) {
  const ringside_process& process = snapshot.process;
  Capture capture;
  capture.path = snapshot.path;
  // Root's copy of a map, as from `status --save`, stands for the user that it names.
  capture.map_user = snapshot.user == 0 ? process.uid : snapshot.user;
  capture.host = text_of(process.host);
  capture.job = text_of(process.job);
  capture.pid = process.pid;
  capture.rank = checked_rank(process.rank);
  capture.world_size = std::max(checked_rank(process.world_size), 0);
  capture.process_start = checked_time(process.start_unix_ns);
  capture.names = snapshot.names;
  capture.environment = snapshot.environment;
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
  member.is_closed = comm.closed != 0;
  member.gpu_timing = gpu_timing_from(comm.last_enqueued.gpu_timing);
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

// With all of the map's communicators, used or not, ranks get the same numbers.
void add_communicators(const Capture& state, Capture& capture) {
  for (const MemberRecords& member : state.members)
    capture.members.push_back({.comm = member.comm,
                               .name = member.name,
                               .rank = member.rank,
                               .ranks = member.ranks,
                               .nodes = member.nodes,
                               .viewer_pid = member.viewer_pid,
                               .gpu_timing = member.gpu_timing});
  if (capture.events == 0) capture.first_event = capture.last_event = state.stopped;
}

Capture samples_capture(const MapReading& reading, const Snapshot& snapshot, const Capture& state) {
  Capture capture = capture_of_process(snapshot);
  std::vector<StoredEvent> samples;
  samples.reserve(reading.samples.size());
  for (const ringside_sample& sample : reading.samples) samples.push_back(event_of(sample));
  fill_from_samples(capture, std::move(samples));
  for (MemberRecords& member : capture.members) member.viewer_pid = UINT_MAX;
  add_communicators(state, capture);
  return capture;
}

Capture summaries_capture(const Snapshot& snapshot, const Capture& state) {
  Capture capture = capture_of_process(snapshot);
  fill_from_summaries(capture, snapshot);
  add_communicators(state, capture);
  // The state must stay the process's last word.
  capture.last_event = std::min(capture.last_event > 0 ? capture.last_event : kForever, state.stopped - 1);
  capture.first_event = capture.started = std::min(capture.first_event, capture.last_event);
  capture.dropped = snapshot.dropped;
  return capture;
}

}  // namespace

void add_map_state(const MapReader::State& state, Capture& capture) {
  add_forwarded(state, capture);
  for (const ringside_communicator& comm : state.communicators)
    if (comm.comm != 0 && checked_rank(comm.rank) >= 0) add_member(comm, state, capture);
}

Capture capture_of(const Snapshot& snapshot) {
  Capture capture = capture_of_process(snapshot);
  capture.type = CaptureType::kMap;
  capture.reason = text_of(snapshot.liveness);
  capture.started = capture.process_start;
  capture.stopped = capture.first_event = capture.last_event = checked_time(snapshot.heartbeat);
  capture.dropped = snapshot.dropped;
  add_map_state(snapshot.state, capture);
  capture.readings = readings_in(snapshot);
  capture.digests = snapshot.digests;
  capture.ending = ringside::end_of(snapshot.ending);
  capture.is_cut_off = snapshot.is_cut_off;
  if (snapshot.has_summaries) capture.summaries.push_back(summaries_capture(snapshot, capture));
  return capture;
}

Capture read_map(const std::string& path, bool with_samples) {
  std::optional<Capture> capture;
  std::string problem;
  MapFollower follower({.paths = {path}, .reads_samples = with_samples, .waits_for_writers = true},
                       [&](const std::string& /*path*/, const std::string& cause) { problem = cause; });
  follower.poll([&](const MapReading& reading) {
    Snapshot snapshot = snapshot_of(reading);
    snapshot.has_summaries &= with_samples;
    if (snapshot.has_summaries) add_summaries(reading.map, snapshot);
    capture = capture_of(snapshot);
    if (with_samples) capture->samples.push_back(samples_capture(reading, snapshot, *capture));
    // Only samples have the fabric.
    for (Capture& summaries : capture->summaries)
      summaries.totals.rails = capture->samples.front().totals.rails;
  });
  if (!capture) throw std::runtime_error(problem);
  return std::move(*capture);
}

}  // namespace ringside::analysis
