#include "analysis/detect/hidden_ranks.h"

#include <algorithm>

#include "analysis/detect/detectors.h"
#include "analysis/detect/late_caller.h"
#include "analysis/detect/thresholds.h"

namespace ringside::analysis {

bool has_gpu_times(const CommMember& member) {
  const auto is_timed = [](const Op& op) { return op.shape->is_timed_by_gpu(); };
  if (!is_off(member.gpu_timing)) return std::ranges::any_of(member.ops, is_timed);
  const auto could_be = [](const Op& op) {
    return !op.shape->only_position && !(op.shape->flags & flag::kApiOnly);
  };
  return static_cast<double>(std::ranges::count_if(member.ops, is_timed)) >
         threshold::kPartBeforeStampsEnd * static_cast<double>(std::ranges::count_if(member.ops, could_be));
}

std::vector<const Rank*> hidden_with(const Rank& rank) {
  std::vector<const Rank*> hidden{&rank};
  const bool sees_gpu =
      std::ranges::any_of(rank.members, [](const CommMember* member) { return has_gpu_times(*member); });
  for (const CommMember* member : rank.members) {
    if (member->siblings().size() == 1 || (sees_gpu && (member->ops.empty() || has_gpu_times(*member))))
      continue;
    for (const CommMember* sibling : member->siblings())
      if (std::ranges::count(hidden, sibling->owner) == 0) hidden.push_back(sibling->owner);
  }
  return hidden;
}

bool narrow_down(Finding& finding, const std::vector<const Rank*>& hidden) {
  if (const Rank* caller = late_caller_among(hidden, finding.cost_ns)) {
    finding.rank = named(*caller);
    finding.suspects = {caller->number};
    return true;
  }
  finding.suspects.clear();
  for (const Rank* rank : hidden) finding.suspects.push_back(rank->number);
  std::ranges::sort(finding.suspects);
  return false;
}

}  // namespace ringside::analysis
