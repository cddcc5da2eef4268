// What the tools keep of a trace, a dump, a map or samples. Times are Unix nanoseconds by that host's clock.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/read/periods.h"
#include "analysis/read/rail.h"
#include "analysis/read/records.h"
#include "common/model/ending.h"
#include "common/model/limits.h"
#include "common/model/name_table.h"
#include "common/model/reading.h"

namespace ringside::analysis {

// One GPU's time in NCCL's kernels, and the part of it in which no other kernel ran.
struct Exposure {
  int device;
  double communication, exposed;
};

struct TrainingStep {
  std::uint32_t number;
  Period period;
};

// Equal for all of one process's captures. The start is a double, as jq may have rounded it.
struct ProcessKey {
  double start;
  std::string host;
  std::int64_t pid;
  auto operator<=>(const ProcessKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

// What is summed over a whole capture, and so cannot be told apart by time.
struct CaptureTotals {
  WaitTotals waits{};
  std::map<std::string, Rail> rails;  // by NIC
  std::vector<Exposure> exposures;
};

enum class CaptureType { kTrace, kDump, kMap, kKineto, kSamples, kSummaries, kFlightRecorder };

// All of a capture but its operations.
struct CaptureHeader {
  CaptureType type = CaptureType::kTrace;
  std::string path, source;  // as the user knows it, and where it can be read
  std::uint64_t file_bytes = 0;
  uid_t map_user = 0;  // whose a map is, by the kernel's word
  // As in a trace; "cut_short" for one with no end, and for a map its process's Liveness.
  std::string reason;
  bool is_cut_off = false;  // of a map: the history ends while its process ran
  std::string host, job;
  std::int64_t pid = 0;
  int rank = -1, world_size = 0;
  Nanos process_start = 0, base = 0, started = 0, stopped = 0;
  Nanos first_event = kForever, last_event = 0;
  std::uint64_t events = 0, dropped = 0;
  std::vector<Period> covered;  // the times that summaries have whole
  std::vector<Period> watched;  // those and their gaps, of which there are still readings
  // Of its process's life. The last has no end if it is not known for how long that went on.
  std::vector<Period> unrecorded;
  CaptureTotals totals;
  std::vector<TrainingStep> training_steps;                          // those that ended
  std::map<unsigned, std::pair<std::uint64_t, int>> members_by_pid;  // a communicator and a rank in it

  ProcessKey process() const { return {static_cast<double>(process_start), host, pid}; }
  Nanos end() const { return std::max(stopped, last_event); }
};

// Its shapes stay where they are when it is moved.
class ShapeSet {
 public:
  ShapeSet() = default;
  ShapeSet(ShapeSet&&) = default;
  ShapeSet& operator=(ShapeSet&&) = default;

  const Shape* keep(const Shape& shape) { return &*shapes_.insert(shape).first; }
  // Gives that operation alone what change(shape) makes of its shape.
  template <typename Change>
  void alter(Op& op, Change change) {
    Shape shape = *op.shape;
    change(shape);
    op.shape = keep(shape);
  }
  const std::set<Shape>& all() const { return shapes_; }

 private:
  std::set<Shape> shapes_;
};

struct Capture : CaptureHeader {
  std::vector<MemberRecords> members;
  std::vector<Forwarded> forwarded;
  std::vector<Reading> readings;
  std::vector<ringside_digest> digests;
  std::string environment;  // as in a map
  std::optional<ProcessEnd> ending;
  ShapeSet shapes;
  NameTable names;
  std::vector<Capture> samples, summaries;  // a map has one of each, if they are there and are read
};

}  // namespace ringside::analysis
