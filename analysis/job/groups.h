// The sends and receives that were launched together.
#pragma once

#include <algorithm>

#include "analysis/job/job.h"

namespace ringside::analysis {

// Calls visit(span of pointers to operations) for each of the member's groups.
template <typename Member, typename Visit>
void for_each_group(Member& member, Visit visit) {
  std::vector<decltype(member.ops.data())> grouped;
  for (auto& op : member.ops)
    if (op.shape->group_size > 1) grouped.push_back(&op);
  std::ranges::sort(grouped, {}, &Op::call);
  const auto opens_group = [](const Op* op) { return op->shape->opens_group; };
  for (auto first = std::ranges::find_if(grouped, opens_group); first != grouped.end();) {
    const auto last = std::find_if(first + 1, grouped.end(), opens_group);
    visit(std::span(first, std::min<std::size_t>(last - first, (*first)->shape->group_size)));
    first = last;
  }
}

// A send and a receive for each other rank, and perhaps for itself.
inline bool is_all_to_all(std::span<const Op* const> group, const CommMember& member) {
  std::set<std::pair<Name, int>> ends;
  for (const Op* op : group)
    if (op->shape->peer != member.rank) ends.emplace(op->shape->function, op->shape->peer);
  return std::ssize(ends) == 2 * (std::ptrdiff_t{member.communicator->size} - 1);
}

}  // namespace ringside::analysis
