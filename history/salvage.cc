#include "history/salvage.h"

#include "history/budget.h"
#include "history/sqlite_pages.h"

namespace ringside::history {
namespace {

// A letter for each value: n for a number, b for a blob. No two tables have the same.
std::string types_of(const StoredRow& row) {
  std::string types;
  for (const Database::Value& value : row.values)
    types += std::holds_alternative<std::int64_t>(value) ? 'n' : 'b';
  return types;
}

bool is_row_of_summaries(const StoredRow& row) {
  return types_of(row) == "nnnnnb" && std::get<std::int64_t>(row.values[4]) ==
                                          std::ssize(std::get<std::string_view>(row.values[5])) + kRowBytes;
}

void copy_row(const StoredRow& row, Database& target) {
  const std::vector<Database::Value>& values = row.values;
  const std::string types = types_of(row);
  if (!row.rowid) {
    if (types == "nnnn")
      target.run("INSERT INTO indexed VALUES (?, ?, ?, ?)", {values[0], values[1], values[2], values[3]});
  } else if (is_row_of_summaries(row)) {
    target.run(
        "INSERT OR IGNORE INTO summaries (rowid, process, user, block, count, bytes, packed)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        {*row.rowid, values[0], values[1], values[2], values[3], values[4], values[5]});
  } else if (types == "nnnnbnnb") {
    target.run("INSERT OR IGNORE INTO processes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
               {*row.rowid, values[1], values[2], values[3], values[4], values[5], values[6], values[7]});
  } else if (types == "nb") {
    target.run("INSERT OR IGNORE INTO losses VALUES (?, ?)", {*row.rowid, values[1]});
  }
}

}  // namespace

// The indexes tell which rows are lost. An entry of the processes' has the user, the pid and the start, which
// is far larger than any count. An entry of either index of the summaries has the block in its second place.
void salvage(const std::string& damaged_path, Database& target) {
  constexpr std::int64_t kLeastStart = std::int64_t{1} << 48;
  target.transact([&] {
    target.run("CREATE TABLE indexed (first, second, third, id)");
    for_each_stored_row(damaged_path, [&](const StoredRow& row) { copy_row(row, target); });
    // A block that has a row counts as whole.
    target.run(
        "DELETE FROM summaries WHERE block IN"
        " (SELECT second FROM indexed WHERE third < ? AND id NOT IN (SELECT rowid FROM summaries))",
        {kLeastStart});
    // A process that still has its map gets its snapshot back at the next write, and so keeps its past.
    target.run(
        "INSERT OR IGNORE INTO processes SELECT id, first, second, third, x'', ?, 0, x'' FROM indexed"
        " WHERE third >= ?",
        {unix_now(), kLeastStart});
    target.run("DELETE FROM summaries WHERE process NOT IN (SELECT id FROM processes)");
    target.run("DROP TABLE indexed");
  });
}

}  // namespace ringside::history
