// Why a finding is so: what differs between a suspect and its like. explain/ finds these.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "common/base/probes.h"
#include "common/model/ending.h"
#include "common/model/reading.h"

namespace ringside::analysis {

// Threads that poll hand a core back at once. A rival keeps it for a whole slice, of this many nanoseconds at
// least.
constexpr double kLeastWaitForCore = 300'000;

enum class Against { kPeers, kTimeBefore, kBaseline, kRating };

// A share of the time, a count or a level, as the measure has it.
struct Figure {
  double value = 0;
  double each = 0, per_second = 0;  // of things that take time: the mean nanoseconds, and how many there are
};

struct Difference {
  struct Rival {
    std::string name;  // empty if the asker may not know it
    double share;      // of the time
  };

  Measure measure;
  std::string name;
  Figure own, usual;
  std::vector<Rival> rivals{};  // for a core
  bool rivals_are_sure = false;
};

struct OtherSetting {
  std::string name, own, usual;  // empty if it is not set
};

struct OtherStack {
  struct Threads {
    std::string name, state, kernel_wait;
    std::uint64_t count;
    bool operator==(const Threads&) const = default;
  };
  struct Group {
    std::vector<int> ranks;
    std::vector<std::string> frames, frames_with_gil;  // innermost first; the second of another thread
    std::vector<Threads> threads;                      // of the first rank, with its main thread first
    std::string awaited_file;
    std::vector<std::string> autograd_frames;
    std::string written_file;
    double written_per_second = 0;  // bytes
  };

  // Whether it is saving a checkpoint.
  bool is_saving() const;

  Group own;
  std::vector<Group> peers;
};

// What else than an exception there is to say of a process's end.
struct Exit {
  ExitStatus status;
  std::string nccl_error;
};

// Why NCCL gets less from the network than its ports could give.
struct Transport {
  enum class Cause { kSockets, kNoGpuDirect, kFewPorts, kSlowPort, kSlowPcie };

  Cause cause;
  std::vector<std::string> hosts{};  // of which it is true; the rest is of the first
  std::string ports{}, setting{};
  double own = 0, most = 0;  // ports in use, GB/s or GT/s
};

struct Reason {
  ProbeKind kind;
  int rank;  // -1 for the whole job
  std::string host;
  Against against;
  std::optional<double> explains;  // the part of the lateness, where that can be told
  double strength;
  std::variant<Difference, OtherSetting, OtherStack, PythonException, Exit, Transport> details;
};

}  // namespace ringside::analysis
