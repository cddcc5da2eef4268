// Finds processes and their summaries in a history, as it was at one moment.
#pragma once

#include <optional>
#include <set>

#include "history/database.h"
#include "history/thinning.h"

namespace ringside::history {

// Where a process's summaries are, and where they end.
struct Place {
  std::int64_t row = 0;
  std::uint64_t next_summary = 0;  // the first that the history lacks
  Nanos until = 0;
};

struct StoredProcess {
  analysis::Snapshot snapshot;  // with no summaries
  Place place;
};

// Methods throw DatabaseError. They leave out a row that is damaged.
class Reader {
 public:
  struct Filter {
    analysis::Period period;
    std::optional<uid_t> user;
    std::optional<std::string> job;
    std::int64_t most;
  };

  explicit Reader(const std::string& folder);

  // The latest first.
  std::vector<StoredProcess> processes(const Filter& filter);
  std::vector<std::string> losses_since(Nanos time);
  // Somewhat more than `most`, as thinning drops messages before it drops time.
  void add_summaries(const Place& place, analysis::Period period, std::size_t most,
                     analysis::Snapshot& snapshot);
  bool has_found_damage() const { return has_found_damage_; }

 private:
  std::set<Block> blocks_to_read(std::int64_t process, analysis::Period period, std::size_t most,
                                 std::vector<analysis::Period>& idle);
  bool add_row(const Database::Row& row, analysis::Snapshot& snapshot);

  Database database_;
  bool has_found_damage_ = false;
};

}  // namespace ringside::history
