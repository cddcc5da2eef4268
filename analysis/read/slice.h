// One event of a Chrome trace. Its text lasts as long as the JSON does.
#pragma once

#include "analysis/read/json_values.h"
#include "common/model/name_table.h"
#include "common/model/sample.h"

namespace ringside::analysis {

struct Slice {
  explicit Slice(Object event);

  char phase = 0;
  std::string_view category, name;
  std::int64_t pid = -1, tid = -1;
  Nanos start = 0, duration = 0;  // from the file's base time
  bool has_time = false;
  std::optional<Object> args;

  Nanos end() const { return start + duration; }
  Value arg(std::string_view key) const { return args ? member_of(*args, key) : std::nullopt; }
  std::uint64_t lane() const {
    return static_cast<std::uint64_t>(pid) << 32 ^ static_cast<std::uint64_t>(tid);
  }
};

// For a slice of Ringside's whose category is that of `kind`.
StoredEvent event_in(const Slice& slice, Kind kind, NameTable& names);

}  // namespace ringside::analysis
