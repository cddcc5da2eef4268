#include "cli/agent/history.h"

#include <sys/file.h>

#include <filesystem>

#include "analysis/text/phrases.h"
#include "cli/agent/history_budget.h"
#include "cli/fleet/packing.h"
#include "cli/fleet/thinning.h"
#include "cli/io/output.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

// A map holds more than one period's summaries.
constexpr Nanos kWriteEvery = kSummaryPeriod / 2, kExpireEvery = 600 * kSecond;
// What a row and its indexes take besides its summaries.
constexpr std::int64_t kRowBytes = 100;

using Blocks = std::map<Block, std::vector<ringside_summary>>;

// A block that has a row counts as whole, so each of those says what it lacks.
void add_gap(analysis::Period gap, Blocks& blocks) {
  for (auto& [block, summaries] : blocks)
    for (const auto& [start, end] : analysis::common_to({gap}, {period_of(block)}))
      summaries.push_back(summary_of(RINGSIDE_SUMMARY_GAP, start, end));
}

}  // namespace

History::History(const AgentOptions& options, RecentReadings& readings)
    : folder_(options.history_dir), budget_(options.history_bytes), readings_(readings) {
  if (std::filesystem::create_directories(folder_))
    std::filesystem::permissions(folder_, std::filesystem::perms{0700});
  lock_ = Descriptor::open(folder_, O_RDONLY | O_DIRECTORY);
  if (!lock_.valid() || faccessat(AT_FDCWD, folder_.c_str(), W_OK, AT_EACCESS) != 0)
    throw_error(errno, "cannot keep history in " + folder_);
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw std::runtime_error("another agent keeps its history in " + folder_);
  attempt([] {});
  if (is_damaged_) attempt([] {});
}

void History::open() {
  // SQLite gives its other files the mode of this one.
  Descriptor::open(Database::path_in(folder_), O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
  database_.emplace(folder_, Database::Access::kWrite);
  limit_files(*database_, budget_);
}

void History::replace_damaged_file() {
  database_.reset();
  for (const char* suffix : {"", "-wal", "-shm"}) unlink((Database::path_in(folder_) + suffix).c_str());
  untold_damage_ = unix_now();
  complain("the history was damaged, and begins anew in " + folder_);
}

void History::attempt(const std::function<void()>& work) try {
  if (is_damaged_.exchange(false)) replace_damaged_file();
  if (!database_) open();
  if (untold_damage_) {
    const std::string text =
        "its history from before " + date_and_time_text(*untold_damage_) + " was lost to a damaged file";
    database_->run("INSERT OR REPLACE INTO losses VALUES (?, ?)", {*untold_damage_, text});
    untold_damage_.reset();
  }
  work();
} catch (const DatabaseError& error) {
  if (error.cause == DatabaseError::kNewer) throw;
  if (error.cause == DatabaseError::kDamaged) is_damaged_ = true;
  ++counts_.errors;
  database_.reset();  // which gives a full disk the room of its log
  set_trouble(error.what());
} catch (const BadMap&) {
  // It has shrunk since it was read, and the follower counts that in its next round.
}

void History::set_trouble(const std::string& trouble) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(trouble_, trouble) != trouble && !trouble.empty())
    complain("cannot write the history: " + trouble);
}

std::string History::trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

void History::write(const analysis::MapReading& reading, const std::vector<ringside_summary>& probed) {
  const analysis::ProcessId& id = reading.id;
  const std::int64_t user = id.user, pid = id.pid;
  std::int64_t next_summary = 0, last_heard = 0;
  database_->run("SELECT next_summary, last_heard FROM processes WHERE user = ? AND pid = ? AND start = ?",
                 {user, pid, id.start}, [&](const Database::Row& row) {
                   next_summary = row.number(0);
                   last_heard = checked_time(row.number(1));
                 });
  const auto [summaries, overwritten, next] = reading.map.summaries_from(next_summary);
  analysis::Snapshot snapshot = snapshot_of(reading);
  snapshot.names = reading.map.names();
  const Nanos now = unix_now(), heard = std::min(checked_time(snapshot.heartbeat), now);
  database_->run(
      "INSERT INTO processes VALUES (NULL, ?, ?, ?, ?4, ?5, ?6, ?7) ON CONFLICT (user, pid, start) DO UPDATE"
      " SET last_heard = ?5, next_summary = ?6, snapshot = ?7",
      {user, pid, id.start, text_of(reading.process.job), heard, static_cast<std::int64_t>(next),
       pack_snapshot(std::move(snapshot))});
  const std::int64_t process = database_->number(
      "SELECT id FROM processes WHERE user = ? AND pid = ? AND start = ?", {user, pid, id.start});

  Blocks blocks;
  for (const auto* source : {&summaries, &probed})
    for (const ringside_summary& summary : *source)
      if (const Nanos time = time_of(summary); time > now - kHistoryAge && time < now + kBlock)
        blocks[block_of(time)].push_back(summary);
  if (block_of(heard) != block_of(last_heard))
    blocks.try_emplace(block_of(heard));  // though nothing may happen in it
  if (overwritten > 0) {
    for (const Nanos time : {last_heard - kSummaryDelay, last_heard})
      if (last_heard != 0) blocks.try_emplace(block_of(time));
    add_gap({last_heard - kSummaryDelay, summaries.empty() ? heard : analysis::end_of_overwritten(summaries)},
            blocks);
  }
  for (auto& [block, own] : blocks) {
    const std::int64_t count = std::ssize(own);
    const std::string packed = pack_summaries(std::move(own));
    database_->run("INSERT INTO summaries VALUES (?, ?, ?, ?, ?, ?)",
                   {process, user, block, count, std::ssize(packed) + kRowBytes, packed});
  }
  counts_.lost_summaries += overwritten;
}

void History::take(const analysis::MapReading& reading) {
  if (!is_due_ && reading.is_alive()) return;
  attempt([&] {
    counts_.bytes = keep_within_budget(*database_, budget_);
    const auto probed = readings_.unstored(reading.id);
    database_->transact([&] { write(reading, probed.first); });
    readings_.note_stored(reading.id, probed.second);
    set_trouble("");
  });
}

void History::end_round() {
  const Nanos now = monotonic_now();
  if (is_due_) {
    next_write_ = now + kWriteEvery;
    attempt([&] {
      if (now >= next_expiry_) {
        drop_expired(*database_);
        next_expiry_ = now + kExpireEvery;
      }
      counts_.bytes = keep_within_budget(*database_, budget_);
    });
  }
  is_due_ = now >= next_write_;
}

}  // namespace ringside::cli
