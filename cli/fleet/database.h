// The history's SQLite file. Everything here throws DatabaseError.
#pragma once

#include <sqlite3.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>

namespace ringside::cli {

struct DatabaseError : std::runtime_error {
  enum Cause { kDamaged, kNewer, kOther } cause;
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

  // The one in a history's folder. For writing, it is made if it is not there.
  enum class Access { kRead, kWrite };
  Database(const std::string& folder, Access access);
  static std::string path_in(const std::string& folder) { return folder + "/history.sqlite"; }

  void run(const std::string& sql, std::initializer_list<Value> values = {},
           const std::function<void(const Row&)>& visit = {});
  // The first column of the last row; 0 if there is none.
  std::int64_t number(const std::string& sql, std::initializer_list<Value> values = {});
  // All of it or nothing.
  void transact(const std::function<void()>& body);

 private:
  void check(int result) const;

  std::string path_;
  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> handle_{nullptr, sqlite3_close};
};

}  // namespace ringside::cli
