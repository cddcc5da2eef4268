#include "cli/watch/accounts.h"

#include "cli/fleet/ledger_series.h"

namespace ringside::cli {
namespace {

// An account with more is closed, and the job goes on in a new one. So a name that is used for ever stays
// bounded.
constexpr std::size_t kMostBlamesInAccount = 64, kMostCleanSeriesForGpu = 4;

double unix_seconds(Nanos time) { return static_cast<double>(time) / kSecond; }

}  // namespace

void Accounts::add(const analysis::JobName& job, const analysis::Losses& losses) {
  const std::lock_guard lock(mutex_);
  const auto has_room = [&](const auto& entry) {
    return entry.first.job == job && entry.first.gpus == losses.gpus &&
           entry.second.lost.size() < kMostBlamesInAccount &&
           entry.second.clean_since.size() < kMostCleanSeriesForGpu * losses.gpus;
  };
  const auto later = accounts_.upper_bound({job, losses.gpus, kForever});
  Counts& counts = later != accounts_.begin() && has_room(*std::prev(later))
                       ? std::prev(later)->second
                       : accounts_[{job, losses.gpus, losses.period.start / kMillisecond * kMillisecond}];
  counts.judged += losses.judged;
  counts.until = std::max(counts.until, losses.period.end);
  counts.added_at = monotonic_now();
  for (const auto& [blame, amount, until] : losses.losses) {
    Lost& lost = counts.lost[blame];
    lost = {lost.amount + amount, std::max(lost.last, until)};
  }
  for (const analysis::UsedHost& host : losses.clean_hosts)
    counts.clean_since.try_emplace(labels_of(job, host), losses.period.start);
}

void Accounts::forget_old() {
  const std::lock_guard lock(mutex_);
  std::erase_if(accounts_, [now = monotonic_now()](const auto& entry) {
    return now - entry.second.added_at > kKeptFor;
  });
}

void Accounts::collect(Families& families) const {
  const std::lock_guard lock(mutex_);
  std::map<Labels, Nanos> clean_since;
  for (const auto& [account, counts] : accounts_) {
    const Labels labels = labels_of(account);
    families.add(kJudged, labels, counts.judged);
    // Rounded up, as the next `watch` goes on from it.
    families.add(kJudgedUntil, labels, unix_seconds(counts.until + kMillisecond));
    for (const auto& [blame, lost] : counts.lost) {
      families.add(kLost, labels + labels_of(blame), lost.amount);
      families.add(kLastLost, labels + labels_of(blame), unix_seconds(lost.last));
    }
    for (const auto& [host, since] : counts.clean_since)
      clean_since[host] = std::max(clean_since[host], since);
  }
  for (const auto& [labels, since] : clean_since) families.add(kCleanSince, labels, unix_seconds(since));
}

}  // namespace ringside::cli
