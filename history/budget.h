// Keeps the history within its age and its size.
#pragma once

#include "common/base/clock.h"
#include "history/database.h"

namespace ringside::history {

constexpr Nanos kHistoryAge = 7 * 24 * 3600 * kSecond;
constexpr std::uint64_t kSmallestHistory = 1 << 20;
// What a row and its indexes take besides its summaries.
constexpr std::int64_t kRowBytes = 100;

// The rest of the budget is for the write-ahead log.
std::uint64_t most_file_bytes(std::uint64_t budget);
// Makes SQLite refuse to grow beyond the budget.
void limit_files(Database& database, std::uint64_t budget);
void drop_from_before(Nanos oldest, Database& database);
// If it is nearly full, drops what matters least of the user who has most, again and again. Returns the
// bytes in use.
std::uint64_t keep_within_budget(Database& database, std::uint64_t budget, Nanos now = unix_now());

}  // namespace ringside::history
