#include <span>

#include "analysis/render/start.h"
#include "common/base/text.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kWaitsShown = 4;

CauseText cause_text(Hang::Cause cause) {
  using enum Hang::Cause;
  switch (cause) {
    case kFrozen:
      return {"died", "is frozen, and holds up", "what stopped that process, such as SIGSTOP or a debugger."};
    case kInCall:
      return {"in_call", "is stuck inside an NCCL call, so it never reaches",
              "that its peers make the matching call: a first send, receive or collective connects to them."};
    case kUnanswered:
      return {"never_joined", "never called",
              "which peer that call is for, as NCCL does not say, and what that process is doing instead."};
    case kDied:
    case kDiedWaiting:
      return {"died", "died or froze during",
              "its log, and its host's kernel log for an out-of-memory kill or a GPU error."};
    case kNeverCalled:
      return {"never_joined", "never called",
              "what that process is doing instead (py-spy dump, gdb), and its log."};
    case kLeft:
      return {"left", "left the job, and so never called",
              "why it destroyed its communicator or exited while the others went on, such as an exception or "
              "less data."};
    case kNeverStarted:
      return {"never_started", "has not begun to connect",
              "what that process is doing, such as importing, downloading or waiting for a lock."};
    case kConnecting:
      return {"connecting", "have all begun to connect, and none gets through",
              "that those addresses reach each other, and that all ranks have the same settings."};
    case kExtraCall:
      return {"extra_call", "called, unlike most ranks,",
              "code that only some ranks run, such as saving a checkpoint or logging."};
    case kLinkStopped:
    case kDataLost:
      return {"link_stopped", "stopped in",
              "both NICs' state and error counters, and the path between the hosts."};
    case kGpuStuck:
      return {"gpu_stuck", "called, but its GPU never began,",
              "that GPU for an earlier kernel that does not end, and for Xid errors."};
    case kMissing:
      return {"missing", "is missing: there is no record of it during",
              "whether that process is alive. A host on which no rank waits writes no dump, but its sample "
              "maps show "
              "where its ranks are."};
    case kDeadlock:
      return {"deadlock", "waits in another operation, so it never reaches",
              "that all ranks call their communicators, sends and receives in one order."};
    case kNodeStuck:
      return {"gpu_stuck", "has a GPU that gives no data to",
              "that host's GPUs for a kernel that does not end, and for Xid and NVLink errors."};
    case kUnknown: break;
  }
  return {"unknown", "cannot get on in",
          "the GPUs and NVLinks of these ranks; no record shows which of them stopped first."};
}

std::string culprit_text(const Finding& finding, const Hang& hang) {
  if (hang.cause == Hang::Cause::kNodeStuck) return suspects_text(finding);
  if (hang.cause == Hang::Cause::kUnknown) return list_of("rank", finding.suspects);
  if (hang.cause == Hang::Cause::kUnanswered) return "one of " + list_of("rank", finding.suspects);
  if (!hang.link) return rank_text(finding.rank);
  return fmt::format("the link from {} to {}", rank_text(finding.rank), rank_text(hang.link->receiver));
}

std::string awaited_text(const Hang& hang) {
  const bool is_of_another_rank = hang.p2p_waiter && !hang.link && hang.cause != Hang::Cause::kUnknown;
  if (!is_of_another_rank) return op_text(hang.op);
  return fmt::format("its side of rank {}'s {}", *hang.p2p_waiter, op_text(hang.op));
}

std::string calls_text(const Hang::LastCalls& last) {
  std::vector<std::string> calls;
  calls.reserve(last.calls.size());
  for (std::size_t index = 0; index < last.calls.size(); ++index) {
    const auto& [op, comm] = last.calls[index];
    const bool next_is_there_too =
        index + 1 < last.calls.size() && last.calls[index + 1].comm.hash == comm.hash;
    calls.push_back(next_is_there_too ? op_text(op) : fmt::format("{} in {}", op_text(op), comm_text(comm)));
  }
  return fmt::format("Rank {} last called {}.", last.rank, calls.empty() ? "nothing" : joined(calls, ", "));
}

std::string wait_text(const Hang::Wait& wait) {
  return fmt::format("In {} of {}, {} {} for {}.", op_text(wait.op), comm_text(wait.comm),
                     list_of("rank", wait.ranks), wait.ranks.size() == 1 ? "waits" : "wait",
                     list_of("rank", wait.for_ranks));
}

Json waits_json(const Hang& hang) {
  Json waits = Json::array();
  for (const Hang::Wait& wait : hang.waits)
    waits.push_back({{"ranks", wait.ranks},
                     {"function", wait.op.function},
                     {"seq", wait.op.seq},
                     {"comm", hex(wait.comm.hash)},
                     {"comm_name", wait.comm.name},
                     {"for_ranks", wait.for_ranks}});
  return waits;
}

void add_waiters(const Hang& hang, std::vector<std::string>& evidence) {
  if (hang.call)
    evidence.push_back(fmt::format("Its {} call on {} has not returned.", hang.call->op.function,
                                   comm_text(hang.call->comm)));
  if (!hang.waiting.empty())
    evidence.push_back(fmt::format("Waiting in NCCL: {}.", list_of("rank", hang.waiting)));
  if (!hang.in_call.empty())
    evidence.push_back(fmt::format("Waiting inside an NCCL call: {}.", list_of("rank", hang.in_call)));
  if (hang.waits.size() < 2) return;  // the summary has it
  for (const Hang::Wait& wait : std::span(hang.waits).first(std::min(hang.waits.size(), kWaitsShown)))
    evidence.push_back(wait_text(wait));
}

std::string call_text(const Hang::Call& call) {
  return fmt::format("{} in {}", op_text(call.op), comm_text(call.comm));
}

}  // namespace

const OtherStack* checkpoint_behind(const Finding& finding) {
  const auto* hang = finding.as<Hang>();
  if (!hang || hang->cause != Hang::Cause::kNeverCalled) return nullptr;
  for (const Reason& reason : finding.because)
    if (const auto* stack = std::get_if<OtherStack>(&reason.details); stack && stack->is_saving())
      return stack;
  return nullptr;
}

Wording wording_of(const Finding& finding, const Hang& hang) {
  CauseText cause = cause_text(hang.cause);
  if (!hang.starts.empty()) return wording_of_start(finding, hang, cause);
  const bool is_saving = checkpoint_behind(finding) != nullptr;
  if (is_saving) {
    cause.predicate = "is busy writing a checkpoint, and has not yet called";
    cause.check_next =
        "the speed of that storage, and that the framework's timeout is longer than a checkpoint takes.";
  }
  Wording wording;
  wording.summary =
      fmt::format("{} {} {} of {}, which has stood still for {}", culprit_text(finding, hang),
                  cause.predicate, awaited_text(hang), comm_text(finding.comm), span_text(finding.cost_ns));
  if (hang.call && hang.waits.empty())
    wording.summary = fmt::format("{} has been stuck inside an NCCL call for {}", rank_text(finding.rank),
                                  span_text(finding.cost_ns));
  wording.check_next = cause.check_next;
  wording.fields = {{"cause", cause.name},
                    {"function", hang.op.function},
                    {"seq", hang.op.seq},
                    {"waits", waits_json(hang)},
                    {"writes_checkpoint", is_saving}};
  if (hang.divergence) {
    const auto& [own, others, other_rank] = *hang.divergence;
    wording.evidence.push_back(fmt::format("It first diverged when it called {}, where rank {} called {}.",
                                           call_text(own), other_rank, call_text(others)));
    const auto json_of = [](const Hang::Call& call) {
      return Json{{"function", call.op.function}, {"seq", call.op.seq}, {"comm", hex(call.comm.hash)}};
    };
    wording.fields["diverged"] = {{"called", json_of(own)}, {"instead_of", json_of(others)}};
  }
  if (!hang.silent_hosts.empty()) {
    wording.summary += fmt::format(", and no answer comes from {}", list_of_hosts(hang.silent_hosts));
    wording.check_next = "whether that host is up. If only its agent is down, the cause may lie elsewhere.";
  }
  if (hang.link) {
    wording.fields["peer"] = hang.link->receiver.number;
    wording.fields["channel"] = hang.link->channel;
    wording.evidence.push_back(fmt::format(
        "On channel {} the receiver waits for data that the sender has posted.", hang.link->channel));
  }
  add_waiters(hang, wording.evidence);
  if (hang.cause == Hang::Cause::kNodeStuck) {
    wording.evidence.emplace_back(
        "It has sent less than the other hosts, and its sends wait for its own GPUs.");
  } else if (finding.suspects.size() > 1 && finding.rank.number >= 0) {
    wording.evidence.push_back(
        fmt::format("The same holds for each of {}.", list_of("rank", finding.suspects)));
  }
  for (const Hang::LastCalls& last : hang.last_calls) wording.evidence.push_back(calls_text(last));
  const bool is_outvoted = hang.cause == Hang::Cause::kExtraCall ||
                           (hang.cause == Hang::Cause::kDeadlock && hang.last_calls.size() > 1);
  if (hang.broke_with_past) {
    wording.evidence.emplace_back(
        "It broke with the order of its own earlier calls, and the others kept to theirs.");
  } else if (is_outvoted) {
    wording.evidence.emplace_back(
        "The fewer ranks are named. The others may be at fault, if they all left out or put off that call.");
  }
  if (!hang.missing.empty())
    wording.evidence.push_back(fmt::format("Missing, with no file: {}.", list_of("rank", hang.missing)));
  return wording;
}

}  // namespace ringside::analysis
