#include "cli/agent/history.h"

#include "analysis/text/phrases.h"
#include "cli/io/output.h"
#include "common/base/text.h"
#include "common/model/summary.h"
#include "history/budget.h"

namespace ringside::cli {
namespace {

using history::Copied;
using history::Database;
using history::DatabaseError;

// A map holds more than one period's summaries.
constexpr Nanos kWriteEvery = kSummaryPeriod / 2, kExpireEvery = 600 * kSecond;
constexpr std::size_t kMostCountedProcesses = 1 << 14;

}  // namespace

History::History(const AgentOptions& options, RecentReadings& readings)
    : file_(options.history_dir, options.history_bytes), readings_(readings) {
  // It finds what is wrong with the file, which the first round repairs.
  attempt([this] { file_.database(); });
}

bool History::attempt(const std::function<void()>& work) try {
  work();
  return true;
} catch (const BadMap&) {
  return false;  // it has shrunk since it was read, and the follower counts that in its next round
} catch (const std::runtime_error& error) {
  if (const auto* failure = dynamic_cast<const DatabaseError*>(&error)) {
    if (failure->cause == DatabaseError::kNewer) throw;
    if (failure->cause == DatabaseError::kDamaged) file_.note_damage();
    if (failure->cause == DatabaseError::kNoRoom) file_.note_full_disk();
  }
  ++counts_.errors;
  file_.close();  // which gives a full disk the room of its log
  set_trouble(error.what());
  return false;
}

bool History::begin_round() {
  attempt([this] {
    const std::optional<std::string> loss = file_.repair();
    if (!loss) return;
    ++counts_.errors;
    complain("the history goes on with what could be read, as " + *loss);
    untold_loss_ = {unix_now(), *loss};
    is_due_ = lacks_ended_ = true;
  });
  if (!is_due_) return false;
  attempt([this] { tidy(); });
  awaited_ = std::exchange(unwritten_, {});
  return std::exchange(lacks_ended_, false) || !awaited_.empty();
}

void History::tidy() {
  Database& database = file_.database();
  counts_.budget = file_.budget();
  limit_files(database, counts_.budget);
  counts_.bytes = keep_within_budget(database, counts_.budget);
  if (untold_loss_) {
    const auto& [time, cause] = *untold_loss_;
    const std::string text =
        "its history from before " + date_and_time_text(time) + " may lack records, as " + cause;
    write_loss(time, text, database);
    untold_loss_.reset();
    set_trouble("");
  }
  if (monotonic_now() < next_expiry_) return;
  const Nanos oldest = std::min(unix_now(), monotonic_now() + unix_offset_at_start_) - history::kHistoryAge;
  drop_from_before(oldest, database);
  file_.remove_damaged_copy_from_before(oldest);
  next_expiry_ = monotonic_now() + kExpireEvery;
}

HistoryCounts History::counts() const {
  const std::lock_guard lock(mutex_);
  return published_counts_;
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

void History::count_lost_summaries(const analysis::ProcessId& process, Copied copied) {
  if (counted_until_.size() == kMostCountedProcesses && !counted_until_.contains(process))
    counted_until_.erase(
        std::ranges::min_element(counted_until_, {}, [](const auto& entry) { return entry.first.start; }));
  std::uint64_t& counted = counted_until_[process];
  counts_.lost_summaries += copied.first - std::min(copied.first, std::max(copied.wanted, counted));
  counted = std::max(counted, copied.next);
}

void History::take(const analysis::MapReading& reading) {
  if (!is_due_ && reading.is_alive()) return;
  const bool is_written = attempt([&] {
    Database& database = file_.database();
    counts_.bytes = keep_within_budget(database, file_.budget());
    const auto probed = readings_.unstored(reading.id);
    Copied copied{};
    database.transact([&] { copied = write_process(reading, probed.first, database); });
    count_lost_summaries(reading.id, copied);
    readings_.note_stored(reading.id, probed.second);
    set_trouble("");
  });
  awaited_.erase(reading.id);
  if (!is_written && !reading.is_alive()) unwritten_.insert(reading.id);
}

void History::take_failed_start(const analysis::Snapshot& snapshot) {
  const bool is_written = attempt([&] {
    Database& database = file_.database();
    counts_.bytes = keep_within_budget(database, file_.budget());
    database.transact([&] { write_failed_start(snapshot, database); });
  });
  if (!is_written) ++counts_.lost_processes;
}

void History::end_round() {
  counts_.lost_processes += std::exchange(awaited_, {}).size();
  const Nanos now = monotonic_now();
  if (is_due_) next_write_ = now + kWriteEvery;
  is_due_ = now >= next_write_;
  const std::lock_guard lock(mutex_);
  published_counts_ = counts_;
}

}  // namespace ringside::cli
