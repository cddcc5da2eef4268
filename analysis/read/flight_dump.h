// One rank's dump from PyTorch's Flight Recorder, pickled or as JSON.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace ringside::analysis {

struct FlightDump {
  struct Group {
    std::string description;
    std::vector<int> ranks;  // empty if it has all
  };
  struct Entry {
    std::string group, name;  // such as "all_reduce", "send 0->1" or "coalesced"
    std::string datatype;
    std::uint64_t seq, elements;
    Nanos called, timeout;
    bool is_p2p, is_completed;
  };

  std::string path;
  std::string series;  // its name without the rank
  int rank;
  Nanos modified;
  std::map<std::string, Group> groups{};
  std::vector<Entry> entries{};  // oldest first
};

// Empty if the file is something else. Throws std::runtime_error.
std::optional<FlightDump> read_flight_dump(const std::string& path, const std::string& source);

}  // namespace ringside::analysis
