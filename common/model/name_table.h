// The text of the names that one file, map or job uses.
#pragma once

#include <string>
#include <vector>

#include "common/model/names.h"

namespace ringside {

class NameTable {
 public:
  NameTable() = default;
  // From kFirstLearned on. Every release has given the known names the same ids.
  explicit NameTable(std::vector<std::string> learned) : learned_(std::move(learned)) {}

  // Text is cut as the plugin cuts it. kOther once every id is taken.
  Name add(std::string_view text);
  // Of a name that `other` holds.
  Name add(Name name, const NameTable& other) { return name < Name::kFirstLearned ? name : add(other[name]); }

  // Empty for an id that it does not have.
  std::string_view operator[](Name name) const;
  std::string_view operator[](std::uint8_t id) const { return (*this)[Name{id}]; }
  // Equal in every table for one text.
  std::uint64_t fingerprint(Name name) const {
    return name < Name::kFirstLearned ? static_cast<std::uint64_t>(name)
                                      : std::hash<std::string_view>()((*this)[name]);
  }

 private:
  std::vector<std::string> learned_;
};

}  // namespace ringside
