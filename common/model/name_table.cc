#include "common/model/name_table.h"

#include <algorithm>

namespace ringside {
namespace {

constexpr auto kFirstLearnedId = static_cast<unsigned>(Name::kFirstLearned);

}  // namespace

Name NameTable::add(std::string_view text) {
  text = text.substr(0, sizeof(ringside_name) - 1);
  for (unsigned id = 0; id < kFirstLearnedId; ++id)
    if (known_text(static_cast<Name>(id)) == text) return static_cast<Name>(id);
  const std::size_t place = std::find(learned_.begin(), learned_.end(), text) - learned_.begin();
  if (kFirstLearnedId + place > UINT8_MAX) return Name::kOther;
  if (place == learned_.size()) learned_.emplace_back(text);
  return static_cast<Name>(kFirstLearnedId + place);
}

std::string_view NameTable::operator[](Name name) const {
  if (name < Name::kFirstLearned) return known_text(name);
  const unsigned place = static_cast<unsigned>(name) - kFirstLearnedId;
  return place < learned_.size() ? std::string_view(learned_[place]) : "";
}

}  // namespace ringside
