#include "history/budget.h"

#include <fmt/core.h>

#include "history/interest.h"
#include "history/packing.h"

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

// With the first to go last.
struct Shelf {
  struct Item {
    std::int64_t key, bytes;
  };
  void add(Item item) {
    items.push_back(item);
    bytes += item.bytes;
  }

  std::vector<Item> items;
  std::int64_t bytes = 0;
};

// What one user has.
struct Holdings {
  Shelf usual_blocks, unusual_blocks, processes;

  std::int64_t block_bytes() const { return usual_blocks.bytes + unusual_blocks.bytes; }
  std::int64_t bytes() const { return block_bytes() + processes.bytes; }
};

std::map<std::int64_t, Holdings> holdings_by_user(Database& database, Nanos now) {
  std::map<std::int64_t, Holdings> users;
  std::map<std::int64_t, Interest> interests;
  database.run(
      "SELECT user, id, snapshot FROM processes ORDER BY last_heard DESC", {}, [&](const Database::Row& row) {
        users[row.number(0)].processes.add({row.number(1), std::ssize(row.bytes(2)) + kProcessRowBytes});
        try {
          add_interest(unpack_snapshot(row.bytes(2), 0), interests[row.number(0)]);
        } catch (const std::runtime_error&) {
          return;  // a reader tells of the damage
        }
      });
  const Block latest = block_of(now);
  database.run("SELECT user, block, sum(bytes) FROM summaries GROUP BY user, block", {},
               [&](const Database::Row& row) {
                 Holdings& own = users[row.number(0)];
                 const bool is_unusual = interests[row.number(0)].contains(row.number(1)) &&
                                         staleness(row.number(1), latest) >= 0;
                 (is_unusual ? own.unusual_blocks : own.usual_blocks).add({row.number(1), row.number(2)});
               });
  for (auto& [user, own] : users) {
    std::ranges::sort(own.usual_blocks.items, {},
                      [latest](const Shelf::Item& block) { return staleness(block.key, latest); });
    std::ranges::sort(own.unusual_blocks.items, std::greater(),
                      [&interest = interests[user]](const Shelf::Item& block) {
                        return std::pair(interest[block.key], block.key);
                      });
  }
  return users;
}

// Processes may have a quarter of what a user has, and unusual times half of the rest. Returns the bytes that
// went.
std::int64_t drop_one(std::int64_t user, Holdings& own, Database& database) {
  const bool drops_process = 3 * own.processes.bytes > own.block_bytes();
  Shelf& shelf = drops_process                                       ? own.processes
                 : own.unusual_blocks.bytes > own.usual_blocks.bytes ? own.unusual_blocks
                                                                     : own.usual_blocks;
  const auto [key, bytes] = shelf.items.back();
  shelf.items.pop_back();
  shelf.bytes -= bytes;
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

std::uint64_t keep_within_budget(Database& database, std::uint64_t budget, Nanos now) {
  const std::int64_t used = bytes_in_use(database);
  const std::int64_t most =
      std::min(percent_of(budget, kThinFrom), percent_of(budget, kFileShare) - kLargestWrite);
  if (used <= most) return used;
  std::map<std::int64_t, Holdings> users = holdings_by_user(database, now);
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
