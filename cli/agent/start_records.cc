#include "cli/agent/start_records.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kMostFailedStartsKept = 256;

}  // namespace

StartRecords::StartRecords(const Settings& settings)
    : lookout_(settings, [this](const analysis::Snapshot& snapshot) {
        const std::lock_guard lock(mutex_);
        if (failed_.size() == kMostFailedStartsKept) failed_.pop_front();
        failed_.push_back(snapshot);
        not_taken_ = std::min(not_taken_ + 1, failed_.size());
      }) {}

std::vector<analysis::Snapshot> StartRecords::snapshots() const {
  std::vector<analysis::Snapshot> all = lookout_.starting_ranks();
  const std::lock_guard lock(mutex_);
  all.insert(all.end(), failed_.begin(), failed_.end());
  return all;
}

std::vector<analysis::Snapshot> StartRecords::take_failed() {
  const std::lock_guard lock(mutex_);
  return {failed_.end() - static_cast<std::ptrdiff_t>(std::exchange(not_taken_, 0)), failed_.end()};
}

}  // namespace ringside::cli
