#include "analysis/text/table.h"

#include <algorithm>

namespace ringside {

Table Table::fitting(const std::vector<Cells>& rows) {
  std::vector<int> widths(rows.front().size());
  for (const Cells& row : rows)
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], static_cast<int>(row[column].size()));
  widths.front() = -widths.front();
  return Table(std::move(widths));
}

std::string Table::line(const Cells& cells) const {
  std::string line;
  for (std::size_t column = 0; column < cells.size(); ++column) {
    const std::string& cell = cells[column];
    const std::string padding(std::max<std::ptrdiff_t>(std::abs(widths_[column]) - std::ssize(cell), 0), ' ');
    if (column > 0) line += gap_;
    line += widths_[column] < 0 ? cell + padding : padding + cell;
  }
  return line;
}

}  // namespace ringside
