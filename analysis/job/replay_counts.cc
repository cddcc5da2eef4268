// Before ABI 5 a rank counts only the graph replays that it reports. Whether it has network work in a
// collective, and so reports it, depends on the collective's size.
#include <algorithm>

#include "analysis/job/parts.h"

namespace ringside::analysis {

ReplayCounts::ReplayCounts(const Comm& comm) {
  for (const CommMember* member : comm.members)
    for (const Op& op : member->ops)
      if (op.replay() > 0 && !(op.shape->flags & flag::kGraph))
        reported_[op.shape->function][member].insert(op.shape->bytes);
}

std::set<Name> ReplayCounts::miscounted() const {
  std::set<Name> functions;
  for (const auto& [function, members] : reported_) {
    const Sizes& first = members.begin()->second;
    if (std::ranges::any_of(members, [&](const auto& member) { return member.second != first; }))
      functions.insert(function);
  }
  return functions;
}

bool ReplayCounts::differ(Name function, const CommMember& one, const CommMember& other) const {
  const auto members = reported_.find(function);
  if (members == reported_.end()) return false;
  const auto own = members->second.find(&one), others = members->second.find(&other);
  return own != members->second.end() && others != members->second.end() && own->second != others->second;
}

}  // namespace ringside::analysis
