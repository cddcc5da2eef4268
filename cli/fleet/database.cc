#include "cli/fleet/database.h"

#include <fmt/core.h>

#include <array>

namespace ringside::cli {
namespace {

constexpr int kHistoryVersion = 1, kBusyMilliseconds = 2000;

// docs/formats.md describes it.
constexpr std::array kSchema{
    "CREATE TABLE processes (id INTEGER PRIMARY KEY, user INTEGER, pid INTEGER, start INTEGER, job BLOB,"
    " last_heard INTEGER, next_summary INTEGER, snapshot BLOB, UNIQUE (user, pid, start))",
    "CREATE INDEX processes_by_time ON processes (last_heard, job, user)",
    "CREATE TABLE summaries (process INTEGER, user INTEGER, block INTEGER, count INTEGER, bytes INTEGER, "
    "packed BLOB)",
    "CREATE INDEX summaries_by_process ON summaries (process, block, count)",
    "CREATE INDEX summaries_by_user ON summaries (user, block, bytes)",
    "CREATE TABLE losses (time INTEGER PRIMARY KEY, text BLOB)"};

}  // namespace

std::string_view Database::Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement, column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement, column))};
}

Database::Database(const std::string& folder, Access access) : path_(path_in(folder)) {
  sqlite3* opened = nullptr;
  const int flags =
      access == Access::kRead ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
  const int result = sqlite3_open_v2(path_.c_str(), &opened, flags, nullptr);
  handle_.reset(opened);
  check(result);
  sqlite3_busy_timeout(opened, kBusyMilliseconds);
  const std::int64_t version = number("PRAGMA user_version");
  if (version > kHistoryVersion)
    throw DatabaseError(
        DatabaseError::kNewer,
        fmt::format("{} was written by a newer Ringside (history version {})", path_, version));
  if (access == Access::kRead) return;
  for (const char* setting : {"journal_mode = WAL", "synchronous = NORMAL", "secure_delete = OFF"})
    run(std::string("PRAGMA ") + setting);
  if (version == kHistoryVersion) return;
  transact([this] {
    for (const char* statement : kSchema) run(statement);
    run(fmt::format("PRAGMA user_version = {}", kHistoryVersion));
  });
}

void Database::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  const bool is_damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB;
  throw DatabaseError(is_damaged ? DatabaseError::kDamaged : DatabaseError::kOther,
                      fmt::format("{}: {}", path_, sqlite3_errmsg(handle_.get())));
}

void Database::run(const std::string& sql, std::initializer_list<Value> values,
                   const std::function<void(const Row&)>& visit) {
  sqlite3_stmt* prepared = nullptr;
  check(sqlite3_prepare_v2(handle_.get(), sql.c_str(), -1, &prepared, nullptr));
  const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> statement(prepared, sqlite3_finalize);
  int place = 0;
  for (const Value& value : values) {
    if (const auto* bytes = std::get_if<std::string_view>(&value)) {
      check(sqlite3_bind_blob64(prepared, ++place, bytes->empty() ? "" : bytes->data(), bytes->size(),
                                nullptr));
    } else {
      check(sqlite3_bind_int64(prepared, ++place, std::get<std::int64_t>(value)));
    }
  }
  int result = SQLITE_OK;
  while ((result = sqlite3_step(prepared)) == SQLITE_ROW)
    if (visit) visit({prepared});
  check(result);
}

std::int64_t Database::number(const std::string& sql, std::initializer_list<Value> values) {
  std::int64_t found = 0;
  run(sql, values, [&](const Row& row) { found = row.number(0); });
  return found;
}

void Database::transact(const std::function<void()>& body) {
  run("BEGIN");
  try {
    body();
    run("COMMIT");
  } catch (const std::exception&) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

}  // namespace ringside::cli
