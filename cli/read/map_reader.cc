#include <algorithm>

#include "cli/read/readers.h"
#include "common/base/text.h"
#include "common/map/reader.h"

namespace ringside::cli {
namespace {

class MapCapture {
 public:
  explicit MapCapture(const std::string& path) : map_(path), state_(map_.state()), names_(map_.names()) {}

  Capture read() && {
    const ringside_process& process = map_.process();
    const Liveness liveness = map_.liveness();
    capture_.type = Capture::kMap;
    capture_.reason = liveness == Liveness::kRunning  ? "running"
                      : liveness == Liveness::kExited ? "exit"
                                                      : "dead";
    capture_.host = text_of(process.host);
    capture_.job = text_of(process.job);
    capture_.pid = process.pid;
    capture_.rank = checked_rank(process.rank);
    capture_.world_size = std::max(checked_rank(process.world_size), 0);
    capture_.process_start = capture_.started = time_after(process.start_unix_ns, 0);
    capture_.stopped = capture_.first_event = capture_.last_event =
        time_after(map_.header().heartbeat_unix_ns, 0);
    capture_.dropped = dropped_events(map_.losses());
    for (const ringside_communicator& comm : state_.communicators)
      if (comm.comm != 0 && checked_rank(comm.rank) >= 0) add_member(comm);
    return std::move(capture_);
  }

 private:
  void add_member(const ringside_communicator& comm) {
    Member& member = capture_.members.emplace_back(
        Member{comm.comm, text_of(comm.name), comm.rank, std::max(checked_rank(comm.ranks), 0)});
    member.viewer_pid = kMaxRanks + capture_.members.size();
    member.last_progress = time_after(comm.last_finished.unix_ns, 0);
    for (const ringside_position& position : {comm.last_finished, comm.last_enqueued}) {
      if (position.unix_ns == 0) continue;
      const Shape shape{.peer = checked_rank(position.peer),
                        .function = name_of(names_[position.function]),
                        .only_position = true};
      const Nanos time = time_after(position.unix_ns, 0);
      member.ops.push_back({capture_.keep(shape), op_number(position.seq, 0), time, time, 0, 0});
    }
    for (const ringside_sample& open : state_.open)
      if (open.comm == comm.comm && open.rank == comm.rank) add_open(open, member);
  }

  void add_open(const ringside_sample& open, Member& member) {
    const Kind kind{open.kind};
    const Shape shape{open.bytes,
                      checked_rank(open.peer),
                      static_cast<Flags>(open.flags & ~flag::kSend),
                      name_of(names_[open.function]),
                      name_of(names_[open.datatype]),
                      Source{open.duration_source},
                      open.data_ready_unix_ns != 0 && involves_all(name_of(names_[open.function]))};
    const std::uint64_t number = op_number(open.seq, open.replay);
    const Nanos start = time_after(open.start_unix_ns, 0);
    if (is_task(kind)) {
      const auto age = static_cast<float>(std::min<std::uint64_t>(open.duration_ns, kLongestDuration));
      // A map has no call times, but lists what is open in their order.
      const Nanos call = (member.ops.empty() ? start : member.ops.front().call) + std::ssize(member.ops);
      member.ops.push_back({capture_.keep(shape), number, call, start, age, age});
      return;
    }
    if (kind != Kind::kProxyOp) member.last_progress = std::max(member.last_progress, start);
    if (kind == Kind::kProxyStep || !shape.is_open()) return;
    OpenWork& work =
        member.open.emplace_back(OpenWork{shape.function, number, {}, open.bytes, Wait{open.waiting_for}});
    if (kind == Kind::kProxyOp)
      work.connection = {shape.peer, open.channel, (open.flags & flag::kSend) != 0, shape.is_p2p()};
  }

  MapReader map_;
  MapReader::State state_;
  std::vector<std::string> names_;
  Capture capture_;
};

}  // namespace

Capture read_map(const std::string& path) { return MapCapture(path).read(); }

}  // namespace ringside::cli
