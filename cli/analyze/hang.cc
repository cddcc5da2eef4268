#include <map>

#include "cli/analyze/findings.h"
#include "cli/analyze/stalls.h"
#include "cli/phrases.h"

namespace ringside::cli {
namespace {

// More than hosts' clocks are taken to differ by.
constexpr Nanos kClockDoubt = 3 * kSecond;

// The best evidence comes first.
enum Cause { kDied, kNeverCalled, kLinkStopped, kGpuStuck, kMissing, kDataLost, kDeadlock, kUnknown };

struct CauseText {
  const char *name, *predicate, *next;
};
constexpr const char* kCheckThePath = "both NICs' state and error counters, and the path between the hosts.";
constexpr std::array<CauseText, kUnknown + 1> kCauseTexts{{
    {"died", " died or froze during ",
     "its log, and its host's kernel log for an out-of-memory kill or a GPU error."},
    {"never_joined", " never called ", "what that process is doing instead (py-spy dump, gdb), and its log."},
    {"link_stopped", " stopped in ", kCheckThePath},
    {"gpu_stuck", " called, but its GPU never began, ",
     "that GPU for an earlier kernel that does not end, and for Xid errors."},
    {"missing", " is missing: there is no record of it during ",
     "whether that process is alive. A rank that never joins writes no dump, but its sample map shows where "
     "it is."},
    {"link_stopped", " stopped in ", kCheckThePath},
    {"deadlock", " waits in another operation, so it never reaches ",
     "that all ranks call their communicators, sends and receives in one order."},
    {"unknown", " is stuck, like its peers, in ",
     "the GPUs and NVLinks of these ranks; no record shows which of them stopped first."},
}};

struct Suspect {
  Cause cause;
  const Rank* rank;  // none if it has no file
  int number;
  const Stall* stall;  // of a rank that waits for it
  const Rank* receiver = nullptr;
  int channel = -1;
};

class Hang {
 public:
  explicit Hang(const Job& job) : job_(job), missing_(job.missing_ranks()) {}

  void add(const Stall& stall) {
    stalls_.push_back(stall);
    waits_for_peers_[stall.party.seat->owner] |= stall.on_gpu;
    if (stall.on_gpu) begun_.insert(stall.party.op);
  }

  std::optional<Finding> explain() {
    std::set<std::pair<const Comm*, OpKey>> asked;
    for (const Stall& stall : stalls_) {
      const auto [seat, op] = stall.party;
      if (!stall.on_gpu) continue;
      look_at_links(stall);
      if (op->shape->is_p2p()) {
        look_at(op->shape->peer, op->key().seen_from_peer(seat->rank), stall);
      } else if (asked.emplace(seat->communicator, op->key()).second) {
        for (int rank = 0; rank < seat->communicator->size; ++rank) look_at(rank, op->key(), stall);
      }
    }
    for (const Stall& stall : stalls_) {
      const Rank* rank = stall.party.seat->owner;
      // GPUs that have not begun may merely be computing.
      if (stall.on_gpu || stall.reported) suspects_.push_back({kUnknown, rank, rank->number, &stall});
    }
    if (suspects_.empty()) return std::nullopt;
    return describe(
        std::ranges::min(suspects_, {}, [](const Suspect& one) { return std::pair(one.cause, one.number); }));
  }

 private:
  static bool has_died(const Process& process, const Stall& stall) {
    return std::ranges::any_of(process.captures, [&](const Capture* capture) {
      // The ranks of a job that is killed for hanging are all dead, but they lived through the hang.
      const bool early = static_cast<double>(stall.party.op->end() - capture->stopped) >
                         std::max<double>(stall.quiet / 2, kClockDoubt);
      return capture->type == Capture::kMap && capture->reason != "exit" && early;
    });
  }

  static bool has_record_of(const Process& process, const Stall& stall) {
    return std::ranges::any_of(process.captures, [&](const Capture* capture) {
      return capture->reason == "exit" || capture->stopped + kClockDoubt >= stall.party.op->arrival;
    });
  }

  void look_at(int rank_in_comm, const OpKey& key, const Stall& stall) {
    const Comm& comm = *stall.party.seat->communicator;
    const Seat* seat = comm.seat(rank_in_comm);
    if (!seat && &comm == job_.world) return suspects_.push_back({kMissing, nullptr, rank_in_comm, &stall});
    // Its place in this communicator does not say which of the job's missing ranks it is.
    if (!seat && !std::exchange(all_missing_are_suspects_, true))
      for (const int number : missing_) suspects_.push_back({kMissing, nullptr, number, &stall});
    if (!seat) return;
    if (const std::optional<Cause> cause = fault_of(*seat, key, stall))
      suspects_.push_back({*cause, seat->owner, seat->owner->number, &stall});
  }

  std::optional<Cause> fault_of(const Seat& seat, const OpKey& key, const Stall& stall) const {
    const Process& process = *seat.owner->process;
    const Op* op = seat.find(key);
    const bool joined = seat.has_reached(key), is_open = op && op->shape->is_open();
    if (const auto stuck = waits_for_peers_.find(seat.owner); stuck != waits_for_peers_.end()) {
      if (!stuck->second) return is_open ? std::optional(kGpuStuck) : std::nullopt;
      return !joined || (is_open && !begun_.contains(op)) ? std::optional(kDeadlock) : std::nullopt;
    }
    if (has_died(process, stall)) return kDied;
    if (joined && !is_open) return std::nullopt;
    if (!has_record_of(process, stall)) return kMissing;
    return joined ? kDied : kNeverCalled;
  }

  // A link has stopped if its receiver waits for data that its sender has handed over.
  void look_at_links(const Stall& stall) {
    const Seat& receiver = *stall.party.seat;
    for (const OpenWork& work : receiver.open) {
      if (!work.connection || work.connection->sends || work.waiting_for != kWireWait ||
          !is_work_of(work, *stall.party.op))
        continue;
      const Seat* sender = receiver.communicator->seat(work.connection->peer);
      const Op* op = sender ? sender->find(stall.party.op->key().seen_from_peer(receiver.rank)) : nullptr;
      if (!op) continue;
      const Connection far_end{receiver.rank, work.connection->channel, true, work.connection->is_p2p};
      const auto send = std::ranges::find_if(sender->open, [&](const OpenWork& one) {
        return one.connection == far_end && is_work_of(one, *op);
      });
      const bool held =
          send != sender->open.end() && (send->waiting_for == kWireWait || send->waiting_for == kCreditWait ||
                                         send->bytes_done > work.bytes_done);
      if (held || send == sender->open.end())
        suspects_.push_back({held ? kLinkStopped : kDataLost, sender->owner, sender->owner->number, &stall,
                             receiver.owner, far_end.channel});
    }
  }

  Finding describe(const Suspect& culprit) const {
    const auto [seat, op] = culprit.stall->party;
    const CauseText& text = kCauseTexts[culprit.cause];
    Finding finding{Finding::kHang, culprit.number, culprit.rank ? culprit.rank->process : nullptr,
                    seat->communicator};
    std::set<int> suspects;
    for (const Suspect& other : suspects_)
      if (other.cause == culprit.cause) suspects.insert(other.number);
    finding.suspects.assign(suspects.begin(), suspects.end());
    finding.cost_ns = culprit.stall->quiet;
    finding.next = text.next;
    finding.facts = {{"cause", text.name},
                     {"function", std::string(text_of(op->shape->function))},
                     {"seq", static_cast<std::int64_t>(op->seq())}};

    std::string who = culprit.rank ? rank_text(*culprit.rank) : words("rank ", culprit.number);
    if (culprit.receiver) {
      who = words("the link from ", who, " to ", rank_text(*culprit.receiver));
      finding.facts.insert(finding.facts.end(),
                           {{"peer", culprit.receiver->number}, {"channel", culprit.channel}});
      finding.evidence.push_back(
          words("On channel ", culprit.channel, " the receiver waits for data that the sender has posted."));
    }
    const std::string awaited =
        op->shape->is_p2p() ? words("its side of rank ", seat->owner->number, "'s ") : "";
    finding.summary = words(who, text.predicate, culprit.receiver || culprit.cause == kUnknown ? "" : awaited,
                            op_text(*op), " of ", seat->communicator->title(), ", which has stood still for ",
                            span_text(culprit.stall->quiet));
    std::vector<int> waiting;
    for (const auto& [rank, for_peers] : waits_for_peers_)
      if (for_peers) waiting.push_back(rank->number);
    if (!waiting.empty())
      finding.evidence.push_back(words("Waiting in NCCL: ", list_of("rank", waiting), "."));
    if (suspects.size() > 1)
      finding.evidence.push_back(
          words("The same holds for each of ", list_of("rank", finding.suspects), "."));
    if (!missing_.empty())
      finding.evidence.push_back(words("Missing, with no file: ", list_of("rank", missing_), "."));
    return finding;
  }

  const Job& job_;
  const std::vector<int> missing_;
  std::vector<Stall> stalls_;
  std::map<const Rank*, bool> waits_for_peers_;  // has every rank with a stall
  std::set<const Op*> begun_;
  std::vector<Suspect> suspects_;
  bool all_missing_are_suspects_ = false;
};

}  // namespace

// One for a job, as a hang spreads to every communicator.
void find_hang(const Job& job, Verdict& verdict) {
  Hang hang(job);
  for (const Comm& comm : job.comms)
    for (const Seat* seat : comm.seats)
      for (const Stall& stall : stalls_of(*seat)) hang.add(stall);
  std::optional<Finding> finding = hang.explain();
  if (finding && std::ranges::count(verdict.findings, finding->comm, &Finding::comm) == 0)
    verdict.findings.push_back(std::move(*finding));
}

}  // namespace ringside::cli
