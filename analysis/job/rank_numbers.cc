// Gives each rank its number in the job.
#include <algorithm>

#include "analysis/job/parts.h"

namespace ringside::analysis {
namespace {

// A rank's number follows those of the ranks before it in any communicator. Where that leaves a choice, the
// communicator that was made first stays together, which frameworks do for tensor parallelism.
void number_by_communicators(Job& job) {
  std::map<const Rank*, int> before;
  std::map<const Rank*, std::multimap<unsigned, Rank*>> followers;  // by the age of their communicator
  for (const Comm& comm : job.comms) {
    for (std::size_t index = 1; index < comm.members.size(); ++index) {
      ++before[comm.members[index]->owner];
      followers[comm.members[index - 1]->owner].emplace(comm.members[index - 1]->viewer_pid,
                                                        comm.members[index]->owner);
    }
  }
  std::deque<Rank*> ready;
  for (Rank& rank : job.ranks) {
    rank.number = -1;
    if (before[&rank] == 0) ready.push_back(&rank);
  }
  int next = 0;
  while (!ready.empty()) {
    Rank* rank = ready.front();
    ready.pop_front();
    rank->number = next++;
    const auto first_made = std::ranges::min_element(rank->members, {}, &CommMember::viewer_pid);
    for (const auto& [age, follower] : followers[rank])
      if (--before[follower] == 0)
        age == (*first_made)->viewer_pid ? ready.push_front(follower) : ready.push_back(follower);
  }
  // Communicators may disagree on the order.
  for (Rank& rank : job.ranks)
    if (rank.number < 0) rank.number = next++;
  job.size = next;
}

}  // namespace

void number_ranks(Job& job) {
  std::set<int> launched;
  for (const Rank& rank : job.ranks) {
    launched.insert(rank.number);
    job.size = std::max(job.size, rank.process->identity().world_size);
  }
  if (job.comms.empty()) return;
  const auto width = [](const Comm& comm) {
    return std::tuple(comm.size, comm.members.size(),
                      -static_cast<std::int64_t>(comm.members.front()->viewer_pid));
  };
  const Comm& widest = *std::ranges::max_element(job.comms, {}, width);
  const bool launcher_knows = launched.size() == job.ranks.size() && !launched.contains(-1);
  if (widest.members.size() < job.ranks.size() && launcher_knows) return;
  if (widest.size < std::ssize(job.ranks)) return number_by_communicators(job);
  job.world = &widest;
  job.size = widest.size;
  for (const CommMember* member : widest.members) member->owner->number = member->rank;
}

}  // namespace ringside::analysis
