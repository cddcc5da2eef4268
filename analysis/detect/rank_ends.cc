#include "analysis/detect/rank_ends.h"

#include <algorithm>
#include <csignal>

#include "analysis/detect/stuck_ops.h"
#include "analysis/detect/thresholds.h"
#include "analysis/job/clocks.h"
#include "analysis/read/python_text.h"
#include "common/map/reader.h"

namespace ringside::analysis {
namespace {

using EndKind = RankEnd::Kind;

// A history is written every few seconds, and a power cut loses what the kernel had not written of it.
constexpr Nanos kLostWithHost = 40 * kSecond;

EndKind kind_of(const PythonException& exception) {
  if (is_request_to_stop(exception)) return EndKind::kStopped;
  return is_error_of_communication(exception) ? EndKind::kGaveUp : EndKind::kFailed;
}

bool asks_to_stop(int signal) {
  constexpr std::array kRequests{SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU};
  return std::ranges::count(kRequests, signal) > 0;
}

// A few peers will do, as all that wait for it have made the call.
bool is_behind_a_peer(const Process& process) {
  constexpr std::size_t kPeersAsked = 8;
  for (const CommMember& member : process.members) {
    const std::span peers(member.communicator->members);
    for (const CommMember* peer : peers.first(std::min(peers.size(), kPeersAsked)))
      if (!peer->ops.empty())
        if (const Op& last = *std::ranges::max_element(peer->ops, {}, &Op::call);
            !last.shape->is_p2p() && !member.has_reached(last.key()))
          return true;
  }
  return false;
}

// PyTorch's watchdog gives up with SIGABRT, and other frameworks with a status.
bool may_have_given_up(const ProcessEnd& record) {
  return record.status.code || record.status.signal == SIGABRT;
}

// A wait at the start or on NVLink can show as nothing but a pause.
bool had_paused_for_others(const Process& process, Nanos end) {
  for (const Reading& start : process.readings_of(Measure::kStart))
    return start.end - start.start >= threshold::kLongStop;
  return end - last_progress_of(process) >= threshold::kLongStop && !is_behind_a_peer(process);
}

EndKind kind_by_status(const Process& process, Nanos end) {
  constexpr int kShellsSignals = 128;
  const ProcessEnd& record = process.ending;
  const auto& [code, signal, is_out_of_memory] = record.status;
  if (!record.status.is_known()) {
    if (process.map()->reason == text_of(Liveness::kExited)) return EndKind::kUnseen;
    return has_closed_all(process) && record.aborted == 0 ? EndKind::kFinished : EndKind::kKilled;
  }
  if (is_out_of_memory) return EndKind::kFailed;
  if (signal == SIGKILL) return EndKind::kKilled;
  if (asks_to_stop(code ? *code - kShellsSignals : signal)) return EndKind::kStopped;
  if (may_have_given_up(record) &&
      ((record.aborted != 0 && record.aborted <= end + threshold::kSilentAfter) ||
       had_paused_for_others(process, end)))
    return EndKind::kGaveUp;
  // A handler of SIGTERM may exit with any status.
  return code && record.handled_sigterm ? EndKind::kKilled : EndKind::kFailed;
}

// A mere warning is followed by more work. After an error, a rank stands still or gives up.
bool was_stopped_by_nccl_error(const RankEnd& end, Nanos progress) {
  const ProcessEnd& record = end.record();
  const Nanos error = record.nccl_error_time;
  if (error == 0 || error < progress - threshold::kLongStop || error > end.latest ||
      end.kind == EndKind::kUnseen || (end.kind == EndKind::kFailed && record.exception))
    return false;
  const bool gave_up = end.kind == EndKind::kGaveUp || may_have_given_up(record);
  return gave_up || end.last_alive - error >= threshold::kLongStop;
}

// By its own clock.
RankEnd own_end_of(const Rank& rank) {
  const Process& process = *rank.process;
  const CaptureHeader* map = process.map();
  if (!map) return {&rank};
  const ProcessEnd& record = process.ending;
  const Nanos alive = std::max(map->stopped, record.seen_alive), progress = last_progress_of(process);
  const Nanos silent = std::min(record.gone != 0 ? record.gone : kForever, alive + threshold::kSilentAfter);
  RankEnd end{&rank, EndKind::kAlive, alive, std::max(alive, record.exited != 0 ? record.exited : silent),
              alive};
  if (record.status.code == 0) {
    end.kind = EndKind::kFinished;
    return end;
  }
  if (map->is_cut_off) {
    end.kind = EndKind::kLost;
    end.latest = alive + kLostWithHost;
  } else if (!process.is_alive()) {
    // Python can take long from sys.exit to its exit status.
    if (record.status.code && std::ranges::any_of(record.stack, is_frame_of_shutdown))
      end.earliest = end.latest = record.stack_time;
    end.kind = kind_by_status(process, end.earliest);
  }
  // What it did before that counts, unless it went on working afterwards.
  if (const auto& exception = record.exception; exception && (exception->is_uncaught || record.status.code) &&
                                                exception->time >= progress - threshold::kClockDoubt) {
    end.kind = kind_of(*exception);
    end.earliest = end.latest = exception->time;
  }
  if (was_stopped_by_nccl_error(end, progress)) {
    end.kind = EndKind::kNetworkError;
    end.earliest = record.nccl_error_time - threshold::kSilentAfter;
    end.latest = record.nccl_error_time;
  }
  return end;
}

// Messages bound the clocks closely. Failing that, all ranks leave NCCL's bootstrap together.
void put_on_one_clock(const Job& job, std::vector<RankEnd>& ends) {
  const Clocks clocks = estimate_clocks(job);
  const Rank& first = *std::ranges::min_element(job.ranks, {}, &Rank::number);
  std::map<std::string_view, Nanos> by_start;
  for (RankEnd& end : ends) {
    const ClockEstimate& clock = clocks.of(*end.rank->process);
    const Nanos started_later =
        end.rank->process->identity().process_start - first.process->identity().process_start;
    end.clock_offset =
        clock.error ? clock.offset : by_start.try_emplace(end.host(), started_later).first->second;
    end.clock_error = clock.error.value_or(threshold::kClockDoubt);
    for (Nanos* time : {&end.earliest, &end.latest, &end.last_alive}) *time -= end.clock_offset;
  }
}

// Since when any rank had been stuck.
Nanos start_of_standstill(const Job& job, const std::vector<RankEnd>& ends) {
  Nanos start = kForever;
  for (const Comm& comm : job.comms)
    for (const StuckOp& stuck : stuck_ops_of(comm))
      if (stuck.on_gpu)
        start = std::min(start, stuck.rank_op.op->end() - static_cast<Nanos>(stuck.quiet) -
                                    ends[stuck.rank_op.member->owner->process->index].clock_offset);
  return start;
}

}  // namespace

Nanos last_progress_of(const Process& process) {
  Nanos last = process.identity().process_start;
  for (const CommMember& member : process.members) {
    last = std::max(last, member.last_progress);
    for (const Op& op : member.ops)
      if (!op.shape->is_open()) last = std::max(last, op.shape->is_timed() ? op.end() : op.call);
  }
  return last;
}

std::optional<double> wait_at_end_of(const Process& process) {
  std::optional<double> longest;
  for (const CommMember& member : process.members)
    for (const Op& op : member.ops)
      if (op.shape->is_open())
        longest =
            std::max(longest.value_or(0),
                     std::min<double>(op.duration, static_cast<double>(op.end() - member.last_progress)));
  return longest;
}

bool has_closed_all(const Process& process) {
  return !process.members.empty() && std::ranges::all_of(process.members, &CommMember::is_closed);
}

std::vector<RankEnd> ends_of_ranks(const Job& job) {
  std::vector<RankEnd> ends;
  for (const Rank* rank : job.first_rank_of_each_process()) ends.push_back(own_end_of(*rank));
  if (std::ranges::none_of(ends, &RankEnd::is_failure)) return ends;
  put_on_one_clock(job, ends);
  Nanos progress = 0;
  for (const RankEnd& end : ends)
    progress = std::max(progress, last_progress_of(*end.rank->process) - end.clock_offset);
  const Nanos standstill = start_of_standstill(job, ends);
  for (RankEnd& end : ends) {
    // If the job went on, only that host's agent had stopped.
    if (end.kind == EndKind::kLost && progress > end.latest) end.kind = EndKind::kUnseen;
    if (end.kind <= EndKind::kKilled && may_have_given_up(end.record()) && !end.record().exception &&
        end.earliest - standstill >= threshold::kLongStop)
      end.kind = EndKind::kGaveUp;
  }
  return ends;
}

std::vector<const RankEnd*> first_failures(const std::vector<RankEnd>& ends) {
  std::map<std::string_view, const RankEnd*> first_of_host;
  const RankEnd* first = nullptr;
  for (const RankEnd& end : ends) {
    if (!end.is_failure()) continue;
    const RankEnd*& of_host = first_of_host[end.host()];
    if (!of_host || end.latest < of_host->latest) of_host = &end;
    if (!first || end.latest + end.clock_error < first->latest + first->clock_error) first = &end;
  }
  std::vector<const RankEnd*> firsts;
  for (const RankEnd& end : ends) {
    const auto follows = [&end](const RankEnd* other) { return other != &end && other->was_before(end); };
    if (end.is_failure() && !follows(first) && !follows(first_of_host.at(end.host()))) firsts.push_back(&end);
  }
  std::ranges::stable_sort(firsts, {}, &RankEnd::latest);
  return firsts;
}

}  // namespace ringside::analysis
