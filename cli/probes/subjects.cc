#include "cli/probes/subjects.h"

#include <algorithm>
#include <set>

#include "cli/probes/processes.h"
#include "common/base/text.h"
#include "common/model/ending.h"
#include "common/model/limits.h"

namespace ringside::cli {
namespace {

constexpr Nanos kStandstill = 2 * kSecond;
constexpr int kLeastWaitPercent = 5;
constexpr std::size_t kMostStacksAtOnce = 8;

const ringside_position* position_in(std::uint64_t comm, const std::vector<ringside_communicator>& all) {
  const auto found = std::ranges::find(all, comm, &ringside_communicator::comm);
  return found == all.end() ? nullptr : &found->last_enqueued;
}

}  // namespace

void Subjects::take(const analysis::MapReading& reading) {
  if (!reading.is_alive()) {
    const auto known = pids_.find(reading.id);
    if (known != pids_.end() && known->second != 0 && end_of(reading.ending).status.code != 0)
      failed_.emplace_back(Subject{reading.id, known->second, false, false, false},
                           monotonic_now() + 3 * kReadingInterval / 2);
    return;
  }
  const auto [known, is_new] = pids_.try_emplace(reading.id);
  if (is_new) known->second = find_process(reading.process, reading.id.user);
  Running& own = running_.emplace_back(Running{
      {reading.id, known->second, false, reading.recorder.core_wait_percent >= kLeastWaitPercent, false},
      text_of(reading.process.host),
      reading.state.communicators});
  std::map<std::uint64_t, std::set<int>> ranks;
  for (const ringside_communicator& comm : own.communicators) {
    ranks[comm.comm].insert(comm.rank);
    own.subject.gpus = std::max(own.subject.gpus, ranks[comm.comm].size());
  }
  for (const ringside_sample& open : reading.state.open) {
    if (!is_task(Kind{open.kind}) || !is_open(open.flags)) continue;
    own.has_open_work = true;
    if (own.stuck_in == 0 && checked_duration(open.duration_ns) >= kStandstill) own.stuck_in = open.comm;
  }
}

// A rank that waits on NVLink has nothing open, but it has made the call.
void Subjects::choose_for_stacks() {
  std::size_t chosen = 0;
  std::set<std::uint64_t> comms;
  for (Running& waiter : running_) {
    const ringside_position* awaited = position_in(waiter.stuck_in, waiter.communicators);
    if (waiter.stuck_in == 0 || !awaited || !comms.insert(waiter.stuck_in).second) continue;
    for (Running& other : running_) {
      const ringside_position* position = position_in(waiter.stuck_in, other.communicators);
      if (!position || other.has_open_work || other.subject.id.user != waiter.subject.id.user ||
          chosen >= kMostStacksAtOnce ||
          (position->unix_ns != 0 && position->function == awaited->function &&
           position->seq >= awaited->seq))
        continue;
      other.subject.wants_stack = waiter.subject.wants_stack = true;
      ++chosen;
    }
  }
}

bool Subjects::let_go_of_failed() {
  return std::erase_if(failed_, [now = monotonic_now()](const auto& one) { return one.second <= now; }) > 0;
}

std::vector<Subject> Subjects::end_round() {
  choose_for_stacks();
  std::vector<Subject> subjects;
  std::set<std::tuple<uid_t, std::string, std::uint64_t>> jobs;
  pids_.clear();
  for (Running& own : std::exchange(running_, {})) {
    pids_[own.subject.id] = own.subject.pid;
    if (own.subject.pid == 0) continue;
    own.subject.speaks_for_host = jobs.emplace(own.subject.id.user, own.host,
                                               own.communicators.empty() ? 0 : own.communicators.front().comm)
                                      .second;
    subjects.push_back(own.subject);
  }
  for (auto [subject, until] : failed_) {
    subject.speaks_for_host = subjects.empty();
    subjects.push_back(subject);
  }
  std::ranges::sort(subjects, {}, &Subject::id);
  return subjects;
}

}  // namespace ringside::cli
