// What the detectors conclude, as plain data that outlives the job. render/ puts it into words.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "analysis/detect/reasons.h"
#include "analysis/observe/hardware.h"
#include "analysis/replay/step_views.h"

namespace ringside::analysis {

struct NamedRank {
  int number = -1;        // stays so if no one rank is to blame
  bool has_file = false;  // without one, its pid is not known, and mostly not its host
  std::string host{};
  std::int64_t pid = 0;
  bool operator==(const NamedRank&) const = default;
};

struct NamedComm {
  std::uint64_t hash = 0;
  std::string name;
};

struct NamedOp {
  std::string function;
  std::uint64_t seq = 0, replay = 0;
};

struct Mismatch {
  static constexpr std::string_view kKind = "mismatch";
  enum class Term { kFunction, kSize, kType, kRoot, kAlgorithm, kProtocol };
  struct Call {
    NamedOp op;
    std::uint64_t bytes;
    std::string datatype;
    std::optional<int> root;
    std::vector<int> ranks;
    std::string algorithm{}, protocol{};
  };

  Term differs_in;
  std::vector<Call> calls;  // from the likeliest to be wrong to the usual
  bool has_majority;
};

struct Hang {
  static constexpr std::string_view kKind = "hang";
  // The best evidence comes first.
  enum class Cause {
    kFrozen,       // it is stopped, while the others wait
    kDied,         // it fell silent while the others went on waiting
    kLeft,         // it did not call the operation, and closed its communicator or exited
    kNeverCalled,  // it was alive, and did not call the operation
    kExtraCall,    // it called what most ranks did not
    kInCall,       // it is stuck inside another call, as when that connects
    kDiedWaiting,  // it waited too, and then fell silent
    kLinkStopped,  // it holds data that the receiver waits for
    kGpuStuck,     // it called, but its GPU never began
    kMissing,      // there is no record of it from that time
    kDataLost,     // it has sent all, and the receiver still waits
    kDeadlock,     // it waits in another operation
    kNodeStuck,    // some GPU of its node gives no data
    kUnanswered,   // it may be the peer for which another rank's call waits
    kUnknown,      // it is stuck like its peers
    // These are of a job that has no communicator yet.
    kNeverStarted,  // the others wait for it to connect
    kConnecting,    // all have begun to connect
  };
  struct StoppedLink {
    NamedRank receiver;
    int channel;
  };

  struct Call {
    NamedOp op;
    NamedComm comm;
  };
  struct Wait {
    std::vector<int> ranks{};
    NamedOp op;
    NamedComm comm;
    std::vector<int> for_ranks;
  };
  struct LastCalls {
    int rank;
    std::vector<Call> calls;  // oldest first, up to the one that it is stuck in
  };

  struct Divergence {
    Call own, others;
    int other_rank;
  };
  // Of ranks that have no communicator yet, and are alike in it.
  struct Start {
    std::vector<int> ranks;
    StartStage stage;
    std::string address;  // with its interface
  };
  struct SettingOfRanks {
    std::vector<int> ranks;
    std::string name, value;
  };

  Cause cause;
  NamedOp op;                       // in which another rank waits for it
  std::optional<int> p2p_waiter{};  // that rank, if the operation is a send or receive
  std::optional<StoppedLink> link{};
  std::optional<Call> call{};  // inside which the rank is stuck
  std::vector<int> waiting{}, in_call{}, missing{};
  bool broke_with_past = false;  // it is named for that, and not for being outnumbered
  std::vector<Wait> waits{};
  std::vector<std::string> silent_hosts{};  // that were asked for the missing ranks
  std::vector<LastCalls> last_calls{};      // of the rank, and of one that is no suspect
  std::optional<Divergence> divergence{};   // the first call in which those two differ
  std::vector<Start> starts{};
  std::vector<SettingOfRanks> settings{};  // in which ranks that are connecting differ
};

struct Crash {
  static constexpr std::string_view kKind = "crash";
  enum class How { kException, kSignal, kOutOfMemory, kExit, kHostLost, kUnknown };

  How how;
  ProcessEnd end{};                 // of the suspect that failed first
  std::optional<NamedRank> peer{};  // that failed with it, at the other end of a link
  std::vector<int> victims{};
  std::size_t hosts = 1;  // of the suspects
};

enum class JobEnding { kUnknown, kRunning, kFinished, kCancelled, kFailed };

// Shares of the time.
struct OwnWork {
  double own = 0, of_like = 0;
};

struct LateRank {
  static constexpr std::string_view kKind = "late_rank";
  // kStarved: its proxy waits for a core, and its arrivals need not be late.
  // kUnknown: there are no calls to tell by.
  enum class Part { kHost, kGpu, kStarved, kUnknown };
  struct Arrivals {
    std::string function;  // in which it shows best; empty if no peer's arrival is seen
    std::size_t late = 0, all = 0;
    double typical_late_ns = 0;
  };

  OwnWork work{};
  Part part;
  Arrivals arrivals{};
  std::vector<int> victims{};
  bool are_all_late = false;   // each of the suspects is seen to be
  bool is_by_digests = false;  // then its work is compared with its own at other times
};

struct Imbalance {
  static constexpr std::string_view kKind = "imbalance";

  struct Stage {
    int number, of;  // the first is 0
  };

  std::optional<Stage> stage;  // without one, the role is that of the ranks of the finding's communicator
  int replicas;
  OwnWork work;
};

struct MovingStraggler {
  static constexpr std::string_view kKind = "moving_straggler";

  struct Pause {
    int rank;
    Period within;  // from its previous meeting to its arrival
    double late_ns;
  };

  std::size_t late_steps, steps, late_ranks;
  double typical_late_ns;
  bool is_sharp;  // one rank pauses at a time, and the others come together
  std::vector<Pause> pauses{};
};

struct Stall {
  static constexpr std::string_view kKind = "stall";
  struct Stop {
    Period period;
    NamedOp before;  // to which the rank then came late
    std::optional<std::uint32_t> training_step;
  };

  std::size_t count() const { return stops.size() + unlisted; }

  std::vector<Stop> stops;   // in order of time
  std::size_t unlisted = 0;  // of which digests have only the sum
  std::optional<double> every_ns{};
  bool grows = false;
  bool recurs_with_steps = false;  // as a checkpoint does, so it is the program's doing
};

struct SlowLink {
  static constexpr std::string_view kKind = "slow_link";

  enum class Scope { kLink, kNic, kHost, kSwitch };

  Scope scope;
  std::size_t pairs;               // of ranks, whose links are slow
  NamedRank sender, receiver;      // on the worst
  std::optional<NamedRank> via{};  // whose NIC sends for it, under PXN
  std::vector<int> channels;
  // The rest is of the worst channel.
  int channel;
  double gbs, like_gbs;
  std::size_t like_links, messages;
  double wire_ns;
  bool are_ends_paired;
  std::string shared_switch{};  // for that scope
};

struct SlowNetwork {
  static constexpr std::string_view kKind = "slow_network";
  struct Host {
    std::string name;
    double bytes;         // that it sent
    std::size_t senders;  // its ranks that did
  };

  std::vector<Host> slow_hosts;
  std::size_t hosts;  // that send
  // Of a typical slow one.
  double gbs;
  std::optional<double> rated_gbs;
};

// Where a finding's suspects are. What is not known is empty.
struct Hardware {
  std::optional<Gpu> gpu;
  std::string nic;
  std::string node, peer_node;  // the second is at the far end of a link
};

// What is known of a cost besides its likely size. All are shares of the run, but the last.
struct CostDetails {
  bool is_measured = true;
  double least_share = 1, most_share = 1;
  double share_alone = 1;    // that mending it gains while the other faults stay
  double episode_share = 1;  // of the finding's period
};

struct Finding {
  NamedRank rank;
  NamedComm comm;
  std::vector<int> suspects;  // the rank, and those that cannot be told from it
  double cost_share = 1, cost_ns = 0;
  CostDetails cost{};
  Period period{};  // by the clock of a host that saw it
  std::variant<Mismatch, Hang, LateRank, SlowLink, Imbalance, MovingStraggler, Stall, Crash, SlowNetwork>
      details;
  Hardware hardware{};
  std::vector<Reason> because{};     // the strongest first
  ProbeSet checked{}, unrecorded{};  // of those that can explain this kind

  // Those of `details`.
  static std::vector<std::string> kinds();
  std::string_view kind() const {
    return std::visit([](const auto& own) { return own.kKind; }, details);
  }
  // The other end, if it is about one link, of which either end may be at fault. Otherwise null.
  const NamedRank* far_end() const;
  // Whether it stops the job, and does not only slow it.
  bool is_fatal() const { return as<Hang>() || as<Mismatch>() || as<Crash>(); }
  template <typename Details>
  const Details* as() const {
    return std::get_if<Details>(&details);
  }
};

// What a job lost in some period.
struct LostTime {
  Period period;
  double lost_ns;
};

// What cannot be told, and why.
namespace doubt {
// clang-format off
struct NoCommunicator { std::size_t processes; };
struct MissingFiles { std::vector<int> ranks; };
struct SilentHosts { std::vector<std::string> hosts; };
struct Unrecorded { std::vector<int> ranks; std::vector<Period> periods; };
struct RecordEndsEarly { std::vector<int> ranks; Nanos end; };
struct CutShort { std::vector<int> ranks; };
struct DroppedEvents { std::vector<int> ranks; std::uint64_t events; };
struct TooFewLinks {};
struct TooFewWholeSteps {};
struct TooMuchNoise { double least_cost; };
struct ReplayDiffers { double share; };
struct RankOrItsLink { NamedRank receiver, sender; };
struct TooFewArrivals { std::vector<int> ranks; bool had_gpu_timing; };
struct UnseenOnNvlink {};
struct Standstill { std::vector<int> ranks; double quiet_ns; };
struct SmallLateness { NamedRank rank; double cost_share; };
struct MayBeChance { std::vector<int> ranks; };
struct Slowdown { Period period; double step_before_ns, step_ns, in_nccl_before_ns, in_nccl_ns; bool lasts; };
struct UnexplainedDelays { std::vector<LostTime> delays; };
struct SingleDelay { NamedRank rank; double late_ns; };
struct UnknownEnd { std::vector<int> ranks; };
struct StillStarting { std::vector<int> ranks; bool are_busy; };
// clang-format on
}  // namespace doubt

using Doubt =
    std::variant<doubt::NoCommunicator, doubt::MissingFiles, doubt::Unrecorded, doubt::RecordEndsEarly,
                 doubt::CutShort, doubt::DroppedEvents, doubt::TooFewLinks, doubt::TooFewWholeSteps,
                 doubt::TooMuchNoise, doubt::ReplayDiffers, doubt::RankOrItsLink, doubt::TooFewArrivals,
                 doubt::SmallLateness, doubt::MayBeChance, doubt::SingleDelay, doubt::Slowdown,
                 doubt::SilentHosts, doubt::UnseenOnNvlink, doubt::Standstill, doubt::UnexplainedDelays,
                 doubt::UnknownEnd, doubt::StillStarting>;

struct Verdict {
  // Not inline, or each detector would compile the code of every variant.
  void add(Finding finding);
  void add(Doubt doubt);

  std::vector<Finding> findings;
  std::vector<Doubt> doubts;
  double least_cost = 0;                   // as a share of the run, of a late rank that would have shown
  std::optional<StepBreakdown> breakdown;  // if whole steps are seen, like the next
  std::optional<DrawnStep> slow_step;
  JobEnding ending = JobEnding::kUnknown;
};

}  // namespace ringside::analysis
