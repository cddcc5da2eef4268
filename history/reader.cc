#include "history/reader.h"

#include "history/packing.h"

namespace ringside::history {

using analysis::Snapshot;

Reader::Reader(const std::string& folder) : database_(Database::path_in(folder), Database::Access::kRead) {
  database_.run("BEGIN");
}

// A process that starts in the future, or after some of its records, has had the clock set back under it.
std::vector<StoredProcess> Reader::processes(const Filter& filter) {
  std::vector<StoredProcess> found;
  const auto add = [&](const Database::Row& row) {
    try {
      Snapshot snapshot = unpack_snapshot(row.bytes(2), 0);
      const Place place{row.number(0), static_cast<std::uint64_t>(row.number(1)),
                        snapshot.summarized_until()};
      // Only a map can show that it still lives.
      snapshot.is_cut_off = is_alive(snapshot.liveness);
      if (snapshot.is_cut_off) snapshot.liveness = Liveness::kDead;
      found.push_back({std::move(snapshot), place});
    } catch (const std::runtime_error&) {
      has_found_damage_ = true;
    }
  };
  const std::string job = filter.job.value_or("");
  database_.run(
      "SELECT id, next_summary, snapshot FROM processes WHERE last_heard >= ?1"
      " AND (start <= ?2 OR start > ?7 OR EXISTS (SELECT 1 FROM summaries WHERE process = id AND block < ?8))"
      " AND (?3 < 0 OR user = ?3) AND (?4 = 0 OR job = ?5) ORDER BY last_heard DESC LIMIT ?6",
      {filter.period.start, filter.period.end, filter.user ? std::int64_t{*filter.user} : -1,
       std::int64_t{filter.job.has_value()}, job, filter.most, unix_now(), block_of(filter.period.end)},
      add);
  return found;
}

std::vector<std::string> Reader::losses_since(Nanos time) {
  std::vector<std::string> texts;
  database_.run("SELECT text FROM losses WHERE time >= ?", {time},
                [&](const Database::Row& row) { texts.emplace_back(row.bytes(0)); });
  return texts;
}

std::set<Block> Reader::blocks_to_read(std::int64_t process, analysis::Period period, std::size_t most,
                                       std::vector<analysis::Period>& idle) {
  std::vector<std::pair<Block, std::int64_t>> counts;
  database_.run(
      "SELECT block, sum(count) FROM summaries WHERE process = ? AND block BETWEEN ? AND ? GROUP BY block",
      {process, block_of(period.start), block_of(period.end)}, [&](const Database::Row& row) {
        const Block block = std::clamp<Block>(row.number(0), 0, block_of(kForever));
        if (row.number(1) > 0) counts.emplace_back(block, row.number(1));
        if (row.number(1) == 0) idle.push_back(period_of(block));
      });
  if (counts.empty()) return {};
  std::ranges::sort(counts, {}, [latest = counts.back().first](const auto& entry) {
    return staleness(entry.first, latest);
  });
  std::set<Block> blocks;
  std::size_t total = 0;
  for (const auto& [block, count] : counts) {
    if (blocks.size() >= 2 && total >= most * 3 / 2) break;
    blocks.insert(block);
    total += count;
  }
  return blocks;
}

void Reader::add_summaries(const Place& place, analysis::Period period, std::size_t most,
                           Snapshot& snapshot) {
  std::vector<analysis::Period> covered;
  for (const Block block : blocks_to_read(place.row, period, most, covered)) {
    bool is_whole = true;
    database_.run("SELECT packed FROM summaries WHERE process = ? AND block = ?", {place.row, block},
                  [&](const Database::Row& row) {
                    // A job can write any times, and so crowd one block.
                    is_whole = is_whole && snapshot.summaries.size() < 2 * kMostRecordsOfProcess &&
                               add_row(row, snapshot);
                  });
    if (is_whole) covered.push_back(period_of(block));
  }
  snapshot.covered = analysis::common_to(analysis::united(std::move(covered)), {{0, place.until}});
}

bool Reader::add_row(const Database::Row& row, Snapshot& snapshot) try {
  const std::vector<ringside_summary> more = unpack_summaries(row.bytes(0), RINGSIDE_MAP_SUMMARIES + 1);
  snapshot.summaries.insert(snapshot.summaries.end(), more.begin(), more.end());
  return true;
} catch (const std::runtime_error&) {
  has_found_damage_ = true;
  return false;
}

}  // namespace ringside::history
