// Keeps the history within its age and its size.
#pragma once

#include "cli/fleet/database.h"
#include "common/base/clock.h"

namespace ringside::cli {

constexpr Nanos kHistoryAge = 7 * 24 * 3600 * kSecond;

// Makes SQLite refuse to grow beyond the budget.
void limit_files(Database& database, std::uint64_t budget);
void drop_expired(Database& database);
// If it is nearly full, drops the stalest of the user who has most, again and again. Returns the bytes in
// use.
std::uint64_t keep_within_budget(Database& database, std::uint64_t budget);

}  // namespace ringside::cli
