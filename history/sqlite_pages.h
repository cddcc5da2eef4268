// Reads the rows of an SQLite file page by page, with no use of its header, schema or trees, any of which may
// be what is damaged. SQLite's own recovery is in its shell, and not in its library.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "history/database.h"

namespace ringside::history {

struct StoredRow {
  std::optional<std::int64_t> rowid;    // none for an entry of an index, whose last value is a rowid
  std::vector<Database::Value> values;  // NULL is 0
};

// Each that can be read, in no order. It may be of any table, and need not be right.
void for_each_stored_row(const std::string& path, const std::function<void(const StoredRow&)>& visit);

}  // namespace ringside::history
