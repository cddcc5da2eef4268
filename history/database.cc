#include "history/database.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <filesystem>

namespace ringside::history {
namespace {

constexpr int kHistoryVersion = 2, kBusyMilliseconds = 2000;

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

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string uri_of(const std::string& path) {
  std::string uri = "file:";
  for (const unsigned char letter : path) uri += fmt::format("%{:02x}", letter);
  return uri;
}

// A reader needs the index of the write-ahead log, and makes it if no writer has.
bool can_share_log(const std::string& path) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  std::error_code ignored;
  return (exists(path + "-shm") && exists(path + "-wal")) ||
         (eaccess(folder.c_str(), W_OK) == 0 && std::filesystem::space(folder, ignored).available >= 1 << 20);
}

}  // namespace

std::string_view Database::Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement, column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement, column))};
}

Database::Database(std::string path, Access access) : path_(std::move(path)) {
  if (access == Access::kRead && !can_share_log(path_)) access = Access::kReadCopy;
  const bool is_copy = access == Access::kReadCopy, reads = is_copy || access == Access::kRead;
  const char* options = !is_copy ? "" : exists(path_ + "-wal") ? "?vfs=unix-none" : "?immutable=1";
  sqlite3* opened = nullptr;
  const int flags =
      SQLITE_OPEN_URI | (reads ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  const int result = sqlite3_open_v2((uri_of(path_) + options).c_str(), &opened, flags, nullptr);
  handle_.reset(opened);
  check(result);
  sqlite3_busy_timeout(opened, kBusyMilliseconds);
  if (is_copy) {
    run("PRAGMA locking_mode = EXCLUSIVE");  // which keeps the log's index in memory
    sqlite3_db_config(opened, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  }
  const std::int64_t version = number("PRAGMA user_version");
  if (version > kHistoryVersion)
    throw DatabaseError(
        DatabaseError::kNewer,
        fmt::format("{} was written by a newer Ringside (history version {})", path_, version));
  if (reads) return;
  run(fmt::format("PRAGMA page_size = {}", kPageBytes));
  run(access == Access::kWrite ? "PRAGMA journal_mode = WAL" : "PRAGMA journal_mode = OFF");
  run("PRAGMA synchronous = NORMAL");
  run("PRAGMA secure_delete = OFF");
  if (version == kHistoryVersion) return;
  // Version 1 has the same tables.
  transact([this, version] {
    if (version == 0)
      for (const char* statement : kSchema) run(statement);
    run(fmt::format("PRAGMA user_version = {}", kHistoryVersion));
  });
}

void Database::check(int result) const {
  if (result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE) return;
  // A full disk can also show as a failure to write the log's index, or to make the log.
  const bool is_damaged = result == SQLITE_CORRUPT || result == SQLITE_NOTADB,
             lacks_room = result == SQLITE_FULL || result == SQLITE_IOERR || result == SQLITE_CANTOPEN;
  throw DatabaseError(is_damaged   ? DatabaseError::kDamaged
                      : lacks_room ? DatabaseError::kNoRoom
                                   : DatabaseError::kOther,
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

}  // namespace ringside::history
