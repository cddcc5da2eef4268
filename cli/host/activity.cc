#include "cli/host/activity.h"

#include <set>

#include "analysis/text/phrases.h"
#include "common/base/text.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {
namespace {

constexpr Nanos kStuckAfter = 3 * kSecond;

bool has_known_wait(const ringside_sample& open) { return open.waiting_for < kQueueWait; }

bool waits_for_peer(const ringside_sample& open) {
  const bool has_peer = open.peer >= 0 && Kind{open.kind} != Kind::kColl;
  return has_peer && (open.waiting_for == kWireWait || open.waiting_for == kCreditWait);
}

bool says_more_of_the_wait(const ringside_sample& one, const ringside_sample& other) {
  return std::pair(waits_for_peer(one), has_known_wait(one)) >
         std::pair(waits_for_peer(other), has_known_wait(other));
}

void note_open(ActivityRow& row, const analysis::MapReading& reading, Nanos now) {
  const ringside_sample *oldest = nullptr, *waiting = nullptr;
  for (const ringside_sample& open : reading.state.open) {
    if (open.comm != row.comm || open.rank != row.comm_rank || !is_pending(open)) continue;
    if (!oldest) oldest = &open;
    if (!waiting || says_more_of_the_wait(open, *waiting)) waiting = &open;
    row.oldest_open = std::max(row.oldest_open, now - open.start_unix_ns);
  }
  if (row.oldest_open < kStuckAfter) return;
  row.stuck = fmt::format("{} #{}", reading.names[oldest->function], oldest->seq);
  if (has_known_wait(*waiting))
    row.stuck += fmt::format(" waits for {}", text_of(Wait{waiting->waiting_for}));
  if (waits_for_peer(*waiting)) row.stuck += fmt::format(", peer {}", waiting->peer);
}

using Place = std::pair<std::uint64_t, int>;  // a communicator, and a rank in it

// Adds what a sibling sent for the row's rank (PXN). The two may have been followed for different times.
void add_forwarded(const ActivityRow& sent, ActivityRow& row) {
  const double scale = row.seconds / sent.seconds;
  row.sums.network_bytes += sent.sums.network_bytes * scale;
  for (unsigned wait = 0; wait < kTimedWaits; ++wait) row.sums.waits[wait] += sent.sums.waits[wait] * scale;
  row.oldest_open = std::max(row.oldest_open, sent.oldest_open);
  if (row.stuck.empty()) row.stuck = sent.stuck;
}

}  // namespace

void ActivitySums::add(const ringside_sample& sample) {
  if (sample.flags & flag::kUnfinished) return;
  const double weight = sample.weight;
  if (Kind{sample.kind} == Kind::kProxyStep) {
    if (sample.flags & flag::kSend) network_bytes += weight * static_cast<double>(sample.bytes);
    for (unsigned wait = 0; wait < kTimedWaits; ++wait)
      waits[wait] += weight * static_cast<double>(waits_of(sample)[wait]);
  }
  if (!is_task(Kind{sample.kind})) return;
  operations += weight;
  ++samples;
  if (!is_timed_task(sample)) return;
  const auto own = static_cast<Nanos>(sample.duration_ns);
  timed_operations += weight;
  duration += weight * static_cast<double>(own);
  longest = std::max(longest, own);
  if (const auto bus = bandwidth_of(event_of(sample).event, sample.ranks).bus) {
    bus_bytes += weight * *bus * static_cast<double>(own);
    bus_duration += weight * static_cast<double>(own);
  }
}

void ActivitySums::add(const ActivitySums& other) {
  using Sums = ActivitySums;
  for (const auto sum : {&Sums::operations, &Sums::timed_operations, &Sums::duration, &Sums::bus_bytes,
                         &Sums::bus_duration, &Sums::network_bytes})
    this->*sum += other.*sum;
  for (unsigned wait = 0; wait < kTimedWaits; ++wait) waits[wait] += other.waits[wait];
  samples += other.samples;
  longest = std::max(longest, other.longest);
}

void Activity::take(const analysis::MapReading& reading, Nanos now) {
  if (!reading.is_alive()) return;
  Followed& followed = processes_[reading.id];
  const std::vector<ringside_sample>& samples = reading.samples;
  // Rates count only from the last gap in the samples.
  if (reading.overwritten + reading.damaged > 0 && !samples.empty()) {
    followed.since = end_of(samples.front());
    followed.by_second.clear();
  }
  followed.since =
      std::max({followed.since, reading.process.start_unix_ns, now / kSecond * kSecond - kActivityWindow});
  followed.taken = now;
  for (const ringside_sample& sample : samples)
    followed.by_second[{sample.comm, sample.rank, std::min(end_of(sample), now) / kSecond}].add(sample);
  std::erase_if(followed.by_second,
                [&](const auto& entry) { return std::get<2>(entry.first) < followed.since / kSecond; });

  const auto row_for = [&](std::uint64_t comm, int rank) {
    ActivityRow row{reading.process, comm, "", rank, reading.recorder.paused != 0};
    row.seconds = static_cast<double>(std::max(now - followed.since, kMillisecond)) / kSecond;
    const auto end = followed.by_second.lower_bound({comm, rank, kForever});
    for (auto second = followed.by_second.lower_bound({comm, rank, 0}); second != end; ++second)
      row.sums.add(second->second);
    note_open(row, reading, now);
    if (reading.liveness != Liveness::kRunning) {
      row.stuck = fmt::format("the process is {}", text_of(reading.liveness));
      row.oldest_open =
          std::max(row.oldest_open, now - std::clamp<Nanos>(reading.header.heartbeat_unix_ns, 0, now));
    }
    return row;
  };
  std::set<Place> siblings;
  for (const auto& [key, sums] : followed.by_second) siblings.emplace(std::get<0>(key), std::get<1>(key));
  for (const ringside_sample& open : reading.state.open) siblings.emplace(open.comm, open.rank);
  followed.rows.clear();
  for (const ringside_communicator& comm : reading.state.communicators) {
    siblings.erase({comm.comm, comm.rank});
    if (!comm.closed)
      followed.rows.emplace_back(row_for(comm.comm, comm.rank)).comm_name = text_of(comm.name);
  }
  followed.rows_for_siblings.clear();
  for (const auto& [comm, rank] : siblings) followed.rows_for_siblings.push_back(row_for(comm, rank));
}

std::vector<ActivityRow> Activity::rows(Nanos now) {
  std::erase_if(processes_, [now](const auto& entry) { return entry.second.taken != now; });
  std::multimap<std::pair<uid_t, Place>, const ActivityRow*> forwarded;
  for (const auto& [id, followed] : processes_)
    for (const ActivityRow& row : followed.rows_for_siblings)
      forwarded.emplace(std::pair(id.user, Place{row.comm, row.comm_rank}), &row);
  std::vector<ActivityRow> all;
  for (const auto& [id, followed] : processes_) {
    for (ActivityRow row : followed.rows) {
      const auto [first, last] = forwarded.equal_range({id.user, {row.comm, row.comm_rank}});
      for (auto entry = first; entry != last; ++entry) add_forwarded(*entry->second, row);
      all.push_back(std::move(row));
    }
  }
  std::ranges::stable_sort(all, {}, [](const ActivityRow& row) {
    return std::tuple(row.stuck.empty(), text_of(row.process.job), row.process.rank);
  });
  return all;
}

}  // namespace ringside::cli
