#include "history/writing.h"

#include "common/base/text.h"
#include "history/budget.h"
#include "history/packing.h"
#include "history/thinning.h"

namespace ringside::history {
namespace {

// In one write, as a job can claim any start.
constexpr Block kMostIdleBlocks = 64;

using Blocks = std::map<Block, std::vector<ringside_summary>>;

// A block that has a row counts as whole, so each of those says what it lacks.
void add_gap(analysis::Period gap, Blocks& blocks) {
  for (auto& [block, summaries] : blocks)
    for (const auto& [start, end] : analysis::common_to({gap}, {period_of(block)}))
      summaries.push_back(summary_of(RINGSIDE_SUMMARY_GAP, start, end));
}

// Returns its row.
std::int64_t write_state(analysis::Snapshot snapshot, Nanos heard, std::uint64_t next_summary,
                         Database& database) {
  const std::int64_t user = snapshot.user, pid = snapshot.process.pid, start = snapshot.process.start_unix_ns;
  const std::string job = text_of(snapshot.process.job);
  database.run(
      "INSERT INTO processes VALUES (NULL, ?, ?, ?, ?4, ?5, ?6, ?7) ON CONFLICT (user, pid, start) DO UPDATE"
      " SET job = ?4, last_heard = ?5, next_summary = ?6, snapshot = ?7",
      {user, pid, start, job, heard, static_cast<std::int64_t>(next_summary),
       pack_snapshot(std::move(snapshot))});
  return database.number("SELECT id FROM processes WHERE user = ? AND pid = ? AND start = ?",
                         {user, pid, start});
}

void write_blocks(Blocks&& blocks, std::int64_t process, std::int64_t user, Database& database) {
  for (auto& [block, own] : blocks) {
    const std::int64_t count = std::ssize(own);
    const std::string packed = pack_summaries(std::move(own));
    database.run("INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?)",
                 {process, user, block, count, std::ssize(packed) + kRowBytes, packed});
  }
}

}  // namespace

Copied write_process(const analysis::MapReading& reading, const std::vector<ringside_summary>& probed,
                     Database& database) {
  const analysis::ProcessId& id = reading.id;
  const std::int64_t user = id.user, pid = id.pid;
  std::int64_t next_summary = 0, last_heard = 0;
  database.run("SELECT next_summary, last_heard FROM processes WHERE user = ? AND pid = ? AND start = ?",
               {user, pid, id.start}, [&](const Database::Row& row) {
                 next_summary = row.number(0);
                 last_heard = checked_time(row.number(1));
               });
  const auto [summaries, overwritten, next] = reading.map.summaries_from(next_summary);
  analysis::Snapshot snapshot = snapshot_of(reading);
  snapshot.names = reading.map.names();
  const Nanos now = unix_now(), heard = std::min(checked_time(snapshot.heartbeat), now);
  if (heard < now - kHistoryAge) return {next, next, next};
  const std::int64_t process = write_state(std::move(snapshot), heard, next, database);

  Blocks blocks;
  for (const auto* source : {&summaries, &probed})
    for (const ringside_summary& summary : *source)
      // Those from before the clock was set back are in the future.
      if (const Nanos time = time_of(summary); std::abs(time - now) < kHistoryAge)
        blocks[block_of(time)].push_back(summary);
  // A block in which nothing happened has a row too, or it would count as lost.
  const Block first_new = last_heard != 0 ? block_of(last_heard) + 1 : block_of(id.start);
  if (block_of(heard) != block_of(last_heard)) blocks.try_emplace(block_of(heard));
  for (Block block = std::max(first_new, block_of(heard) - kMostIdleBlocks);
       overwritten == 0 && block < block_of(heard); ++block)
    blocks.try_emplace(block);
  if (overwritten > 0) {
    for (const Nanos time : {last_heard - kSummaryDelay, last_heard})
      if (last_heard != 0) blocks.try_emplace(block_of(time));
    add_gap({last_heard - kSummaryDelay, summaries.empty() ? heard : analysis::end_of_overwritten(summaries)},
            blocks);
  }
  write_blocks(std::move(blocks), process, user, database);
  const auto wanted = static_cast<std::uint64_t>(next_summary);
  return {wanted, wanted + overwritten, next};
}

void write_failed_start(analysis::Snapshot snapshot, Database& database) {
  const std::int64_t user = snapshot.user;
  const Nanos heard = snapshot.heartbeat;
  Blocks blocks{{block_of(heard), std::exchange(snapshot.summaries, {})}};
  write_blocks(std::move(blocks), write_state(std::move(snapshot), heard, 0, database), user, database);
}

void write_loss(Nanos time, const std::string& text, Database& database) {
  database.run("INSERT OR REPLACE INTO losses VALUES (?, ?)", {time, text});
}

}  // namespace ringside::history
