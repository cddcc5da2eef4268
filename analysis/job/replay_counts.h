// Before ABI 5 a rank counts only the graph replays that it reports. Whether it has network work in a
// collective, and so reports it, depends on the collective's size.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

class ReplayCounts {
 public:
  explicit ReplayCounts(const Comm& comm);

  // The functions in which some two members count apart.
  std::set<Name> miscounted() const;
  bool differ(Name function, const CommMember& one, const CommMember& other) const;

 private:
  using Sizes = std::set<std::uint64_t>;
  std::map<Name, std::map<const CommMember*, Sizes>> reported_;
};

}  // namespace ringside::analysis
