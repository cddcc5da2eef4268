// What the searches for episodes share.
#pragma once

#include "analysis/pace/episodes.h"

namespace ringside::analysis {

// Of each search. Each takes a pass over all processes, so the rest stay unexplained.
constexpr std::size_t kMostEpisodesJudged = 1024;

// What a process did while the job lost time.
enum class Role { kUnknown, kWorked, kWaited, kDidNotWait };
using Roles = std::vector<Role>;  // by process

bool have_most_worked(const Roles& roles);
// If those that worked are on one host. Its ranks that show nothing may be what they waited for.
std::optional<Finding> finding_by_roles(const Job& job, const Roles& roles);
// By the loss of the process that worked the most.
LateRank late_rank_by(const Loss& loss, const Roles& roles);
Stall::Stop longest_stop_of(const ringside_digest& digest, const ringside_delays& delays, const Job& job);

// Periods that have been dealt with.
class KnownPeriods {
 public:
  bool add_if_new(Period period) {
    if (time_within(periods_, period) > 0) return false;
    add(period);
    return true;
  }
  void add(Period period) {
    periods_.push_back(period);
    periods_ = united(std::move(periods_));
  }

 private:
  std::vector<Period> periods_;
};

// Many steps that were slower, or many short delays.
std::vector<Episode> slow_spells(const Job& job, Period asked);
// More work on one host, where step time wanders too much to measure its cost.
std::vector<Episode> own_work_spells(const Job& job, Period asked);
// Single delays of a second or more.
std::vector<Episode> long_delays(const Job& job, Period asked);

}  // namespace ringside::analysis
