// Lines of text in columns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ringside {

using Cells = std::vector<std::string>;

class Table {
 public:
  // A column with a negative width is flush left, and the others are flush right. No cell is cut.
  explicit Table(std::vector<int> widths, std::string_view gap = "  ")
      : widths_(std::move(widths)), gap_(gap) {}
  // As wide as these rows need, with the first column flush left.
  static Table fitting(const std::vector<Cells>& rows);

  std::string line(const Cells& cells) const;

 private:
  std::vector<int> widths_;
  std::string gap_;
};

}  // namespace ringside
