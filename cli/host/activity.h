// What each rank has done in each communicator of late, for `ringside top`.
#pragma once

#include "analysis/read/map_follower.h"
#include "common/model/event.h"

namespace ringside::cli {

constexpr Nanos kActivityWindow = 30 * kSecond;

// Weighted, so each estimates a true total.
struct ActivitySums {
  double operations = 0, timed_operations = 0, duration = 0;
  double bus_bytes = 0, bus_duration = 0, network_bytes = 0;
  std::array<double, kTimedWaits> waits{};
  std::uint64_t samples = 0;
  Nanos longest = 0;

  void add(const ringside_sample& sample);
  void add(const ActivitySums& other);
};

struct ActivityRow {
  ringside_process process;
  std::uint64_t comm;
  std::string comm_name;
  int comm_rank;
  bool paused;
  ActivitySums sums;
  double seconds;         // that the sums cover
  Nanos oldest_open = 0;  // an age
  std::string stuck;      // what has been open for long, and what it waits for
};

class Activity {
 public:
  void take(const analysis::MapReading& reading, Nanos now);
  // Of the processes that were taken at `now`; stuck ones first.
  std::vector<ActivityRow> rows(Nanos now);

 private:
  struct Followed {
    Nanos since = 0, taken = 0;
    std::vector<ActivityRow> rows, rows_for_siblings;
    std::map<std::tuple<std::uint64_t, int, Nanos>, ActivitySums> by_second;  // after communicator and rank
  };
  std::map<analysis::ProcessId, Followed> processes_;
};

}  // namespace ringside::cli
