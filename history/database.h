// The history's SQLite file. Everything here throws DatabaseError.
#pragma once

#include <sqlite3.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>

namespace ringside::history {

struct DatabaseError : std::runtime_error {
  enum Cause { kDamaged, kNewer, kNoRoom, kOther } cause;
  DatabaseError(Cause why, const std::string& message) : std::runtime_error(message), cause(why) {}
};

class Database {
 public:
  using Value = std::variant<std::int64_t, std::string_view>;  // text is a blob, as it may be any bytes
  struct Row {
    std::int64_t number(int column) const { return sqlite3_column_int64(statement, column); }
    std::string_view bytes(int column) const;

    sqlite3_stmt* statement;
  };

  static constexpr std::size_t kPageBytes = 4096;

  // For writing, it is made if it is not there.
  enum class Access {
    kRead,
    kReadCopy,  // of one that nobody writes; it makes no file beside it, so its disk may be full or read-only
    kWrite,
    kWriteDraft,  // of one that nobody reads yet, and that is thrown away after a failure
  };
  Database(std::string path, Access access);
  static std::string path_in(const std::string& folder) { return folder + "/history.sqlite"; }

  void run(const std::string& sql, std::initializer_list<Value> values = {},
           const std::function<void(const Row&)>& visit = {});
  // The first column of the last row; 0 if there is none.
  std::int64_t number(const std::string& sql, std::initializer_list<Value> values = {});
  // All of it or nothing.
  void transact(const std::function<void()>& body);
  // With no free pages, into a file that is empty or not there.
  void copy_to(const std::string& path) { run("VACUUM INTO CAST(? AS TEXT)", {path}); }

 private:
  void check(int result) const;

  std::string path_;
  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> handle_{nullptr, sqlite3_close};
};

}  // namespace ringside::history
