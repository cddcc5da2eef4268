#include "history/budget.h"

#include <fmt/core.h>

#include "history/thinning.h"

namespace ringside::history {
namespace {

// Percent of the budget.
constexpr std::int64_t kFileShare = 88, kLogShare = 4, kThinFrom = 78;
constexpr std::int64_t kLargestLog = 4 << 20, kLargestWrite = 384 << 10, kProcessRowBytes = 200;

std::int64_t percent_of(std::uint64_t budget, std::int64_t percent) {
  return static_cast<std::int64_t>(budget / 100) * percent;
}

std::int64_t bytes_in_use(Database& database) {
  return (database.number("PRAGMA page_count") - database.number("PRAGMA freelist_count")) *
         database.number("PRAGMA page_size");
}

// What one user has, with the first to go last.
struct Holdings {
  struct Item {
    std::int64_t key, bytes;
  };
  std::vector<Item> blocks, processes;
  std::int64_t block_bytes = 0, process_bytes = 0;

  std::int64_t bytes() const { return block_bytes + process_bytes; }
};

std::map<std::int64_t, Holdings> holdings_by_user(Database& database) {
  std::map<std::int64_t, Holdings> users;
  database.run("SELECT user, block, sum(bytes) FROM summaries GROUP BY user, block", {},
               [&](const Database::Row& row) {
                 Holdings& own = users[row.number(0)];
                 own.blocks.push_back({row.number(1), row.number(2)});
                 own.block_bytes += row.number(2);
               });
  database.run("SELECT user, id, length(snapshot) + ? FROM processes ORDER BY last_heard DESC",
               {kProcessRowBytes}, [&](const Database::Row& row) {
                 Holdings& own = users[row.number(0)];
                 own.processes.push_back({row.number(1), row.number(2)});
                 own.process_bytes += row.number(2);
               });
  const Block latest = block_of(unix_now());
  for (auto& [user, own] : users)
    std::ranges::sort(own.blocks, {},
                      [latest](const Holdings::Item& block) { return staleness(block.key, latest); });
  return users;
}

// Processes may have a quarter of what a user has. Returns the bytes that went.
std::int64_t drop_one(std::int64_t user, Holdings& own, Database& database) {
  const bool drops_process = 3 * own.process_bytes > own.block_bytes;
  std::vector<Holdings::Item>& items = drops_process ? own.processes : own.blocks;
  const auto [key, bytes] = items.back();
  items.pop_back();
  (drops_process ? own.process_bytes : own.block_bytes) -= bytes;
  if (drops_process) {
    database.run("DELETE FROM summaries WHERE process = ?", {key});
    database.run("DELETE FROM processes WHERE id = ?", {key});
  } else {
    database.run("DELETE FROM summaries WHERE user = ? AND block = ?", {user, key});
  }
  return bytes;
}

}  // namespace

std::uint64_t most_file_bytes(std::uint64_t budget) { return percent_of(budget, kFileShare); }

void limit_files(Database& database, std::uint64_t budget) {
  const std::int64_t page = database.number("PRAGMA page_size"),
                     log = std::min(percent_of(budget, kLogShare), kLargestLog);
  database.run(fmt::format("PRAGMA max_page_count = {}", most_file_bytes(budget) / page));
  database.run(fmt::format("PRAGMA wal_autocheckpoint = {}", log / page));
  database.run(fmt::format("PRAGMA journal_size_limit = {}", log));
}

void drop_from_before(Nanos oldest, Database& database) {
  database.transact([&] {
    database.run("DELETE FROM summaries WHERE process IN (SELECT id FROM processes) AND block < ?",
                 {block_of(oldest)});
    database.run("DELETE FROM summaries WHERE process IN (SELECT id FROM processes WHERE last_heard < ?)",
                 {oldest});
    database.run("DELETE FROM processes WHERE last_heard < ?", {oldest});
    database.run("DELETE FROM losses WHERE time < ?", {oldest});
  });
}

std::uint64_t keep_within_budget(Database& database, std::uint64_t budget) {
  const std::int64_t used = bytes_in_use(database);
  const std::int64_t most =
      std::min(percent_of(budget, kThinFrom), percent_of(budget, kFileShare) - kLargestWrite);
  if (used <= most) return used;
  std::map<std::int64_t, Holdings> users = holdings_by_user(database);
  database.transact([&] {
    for (std::int64_t excess = used - most / 10 * 9; excess > 0 && !users.empty();) {
      auto& [user, own] =
          *std::ranges::max_element(users, {}, [](const auto& entry) { return entry.second.bytes(); });
      if (own.bytes() <= 0) return;
      excess -= drop_one(user, own, database);
    }
  });
  return bytes_in_use(database);
}

}  // namespace ringside::history
