#include "plugin/join/work_counters.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace ringside {
namespace {

constexpr std::uint64_t kStampSlots = 64;
constexpr int kMostChannels = 64;
// Neither NCCL's polling nor, in most jobs, the GPU is this many items behind the host.
constexpr std::uint64_t kFarBehind = kStampSlots / 2;
constexpr std::size_t kItemsKept = 4 * kStampSlots, kMostQueuedItems = 4096;

std::uint64_t first_channels(int count) { return count >= kMostChannels ? ~0ULL : (1ULL << count) - 1; }

// In each round a rank sends as far ahead as it receives from behind, among nodes and within them.
bool are_of_one_round(int send_to, int receive_from, const Communicator& comm) {
  const int nodes = std::max(comm.nodes, 1), on_node = std::max(comm.ranks / nodes, 1);
  return (send_to / on_node + receive_from / on_node - 2 * (comm.rank / on_node)) % nodes == 0 &&
         (send_to + receive_from - 2 * comm.rank) % on_node == 0;
}

}  // namespace

bool WorkCounters::Work::is_placed() const {
  return std::popcount(channels[0]) >= announced[0] && std::popcount(channels[1]) >= announced[1];
}

// It is of the first round, which begins on channel 0.
void WorkCounters::add_send_to_self(const Event& send) {
  unplaced_.push_back({.kind = Work::kUncountedByHost,
                       .call = send.origin,
                       .channels = {first_channels(send.task_facts.channels)}});
}

// How many more channels it takes is not told.
void WorkCounters::add_unprofiled_broadcast(Nanos call) {
  counted_ = 1;
  unplaced_.push_back({.kind = Work::kUnprofiled, .call = call, .channels = {1}});
}

void WorkCounters::add_task(const Event& task, bool shares_launch, const Communicator& comm) {
  const int channels = task.task_facts.channels;
  is_lost_ |= channels == 0 || channels > kMostChannels || unplaced_.size() > kMostQueuedItems;
  if (is_lost_) return;
  if (task.function == Name::kRecv && shares_launch && !unplaced_.empty() &&
      unplaced_.back().lone_send_to >= 0) {
    Work& send = unplaced_.back();
    if (are_of_one_round(std::exchange(send.lone_send_to, -1), task.peer, comm)) {
      send.call = std::max(send.call, task.origin);
      send.tasks[1] = task.task;
      send.announced[1] = channels;
      unplaced_by_task_[task.task] = &send;
      return;
    }
    is_lost_ = comm.nodes > 1;  // whose ranks may not be in order
  }
  Work& work =
      unplaced_.emplace_back(Work{.call = task.origin, .tasks = {task.task}, .announced = {channels}});
  if (task.function == Name::kSend) work.lone_send_to = task.peer;
  // The channels of any other show only in its reports.
  if (task.kind == Kind::kColl && !shares_launch) work.channels[0] = first_channels(channels);
  unplaced_by_task_[task.task] = &work;
}

void WorkCounters::on_start(Handle task, int channel) {
  const auto found = unplaced_by_task_.find(task);
  if (found == unplaced_by_task_.end() || channel >= kMostChannels) return;
  Work& work = *found->second;
  const bool was_placed = work.is_placed();
  work.channels[work.tasks[1] == task] |= Channels{1} << channel;
  if (!was_placed && work.is_placed()) is_lost_ |= ++placeable_behind_first_ > kMostQueuedItems / 2;
}

void WorkCounters::on_stop(Handle task, int channel, const KernelSighting& sighting) {
  if (channel < kMostChannels && (counted_ >> channel & 1)) reports_.push_back({task, channel, sighting});
}

void WorkCounters::place(const Work& work, std::vector<Outcome>& outcomes) {
  for (Channels left = work.channels[0] | work.channels[1]; left != 0; left &= left - 1) {
    const int number = std::countr_zero(left);
    Item item{work.call, {}, work.kind != Work::kUnprofiled};
    for (const std::size_t part : {0, 1})
      if (work.channels[part] >> number & 1) item.tasks[part] = work.tasks[part];
    if (!(counted_ >> number & 1)) {
      for (const Handle task : item.tasks)
        if (task != 0) outcomes.push_back({task, number});
      continue;
    }
    if (std::ssize(channels_) <= number) channels_.resize(number + 1);
    Channel& channel = channels_[number];
    for (const Handle task : item.tasks)
      if (task != 0) channel.unreported[task] = {channel.host_count, channel.gpu_count()};
    if (work.kind == Work::kProfiled) ++channel.host_count;
    channel.items.push_back(item);
    // No report moves a channel on that has only sends to self.
    if (channel.unreported.empty() && channel.gpu_count() > kItemsKept)
      move_on(number, channel.gpu_count() - kItemsKept, outcomes);
    is_lost_ |= channel.items.size() > kMostQueuedItems;
  }
  for (const Handle task : work.tasks) unplaced_by_task_.erase(task);
}

// The slot holds the latest of its items that the GPU has run. That is the latest to have been called by
// then, unless the host can be a whole ring ahead.
std::optional<std::uint64_t> WorkCounters::item_of(Channel& channel, Numbers reporter, Nanos started) {
  const auto was_called = [&](std::uint64_t item) {
    return item < channel.gpu_count() && channel[item].call <= started;
  };
  const std::uint64_t last = reporter.by_gpu + kFarBehind;
  std::optional<std::uint64_t> latest;
  for (std::uint64_t item = last - (last - reporter.by_host) % kStampSlots; item >= channel.first;
       item -= kStampSlots) {
    if (was_called(item) && channel[item].is_stamped) latest = item;
    if (latest || item == reporter.by_host) break;
  }
  if (!latest) return std::nullopt;
  const bool is_overtaken =
      *latest + kStampSlots + kFarBehind <= reporter.by_gpu && channel[*latest + kStampSlots].is_stamped;
  channel.host_runs_far_ahead |= is_overtaken || was_called(*latest + kFarBehind);
  if (*latest == reporter.by_host || !channel.host_runs_far_ahead) return latest;
  is_lost_ = true;
  return std::nullopt;
}

bool WorkCounters::match(const Report& report, GpuClock& clock, std::vector<Outcome>& outcomes) {
  if (unplaced_by_task_.contains(report.task)) return false;
  if (report.channel >= std::ssize(channels_)) return true;
  Channel& channel = channels_[report.channel];
  const auto found = channel.unreported.find(report.task);
  if (found == channel.unreported.end()) return true;
  const Numbers reporter = found->second;
  const std::uint64_t last = reporter.by_gpu + kFarBehind;
  const bool may_be_unplaced = last - (last - reporter.by_host) % kStampSlots >= channel.gpu_count();
  if (may_be_unplaced && !unplaced_.empty() && unplaced_.front().call <= report.sighting.start_seen)
    return false;
  channel.unreported.erase(found);

  KernelSighting sighting = report.sighting;
  sighting.not_before = began_;
  if (!clock.accept_old(sighting)) return true;
  const std::optional<std::uint64_t> number = item_of(channel, reporter, clock.latest_start(sighting));
  if (!number || *number < channel.settled || channel[*number].is_matched) return true;
  Item& item = channel.items[*number - channel.first];
  sighting.not_before = item.call;
  const std::optional<Nanos> offset =
      *number == reporter.by_gpu ? clock.accept(sighting) : clock.accept_old(sighting);
  if (!offset) return true;
  item.is_matched = true;
  for (const Handle task : item.tasks)
    if (task != 0)
      outcomes.push_back({task, report.channel, sighting.start_stamp, sighting.end_stamp, *offset});
  move_on(report.channel, *number + 1, outcomes);
  return true;
}

std::array<Handle, 2> WorkCounters::running_while_open(Handle reporter, int number) const {
  if (number >= std::ssize(channels_)) return {};
  const Channel& channel = channels_[number];
  const auto found = channel.unreported.find(reporter);
  if (found == channel.unreported.end() || found->second.by_host < channel.next) return {};
  return channel[found->second.by_host].tasks;
}

std::array<Handle, 2> WorkCounters::next_to_run() const {
  if (channels_.empty()) return {};
  const Channel& channel = channels_.front();
  std::uint64_t next = channel.next;
  while (next < channel.host_count && channel[next].tasks[0] == 0 && channel[next].tasks[1] == 0) ++next;
  const bool is_awaited = std::ranges::any_of(
      channel.unreported, [next](const auto& entry) { return entry.second.by_host == next; });
  return is_awaited ? channel[next].tasks : std::array<Handle, 2>{};
}

void WorkCounters::move_on(int number, std::uint64_t next, std::vector<Outcome>& outcomes) {
  Channel& channel = channels_[number];
  channel.next = std::max(channel.next, next);
  // One that was passed over can come until its slot is written again.
  for (; channel.settled + kStampSlots < channel.next; ++channel.settled)
    for (const Handle task : channel[channel.settled].tasks)
      if (task != 0 && !channel[channel.settled].is_matched) outcomes.push_back({task, number});
  for (; channel.first + kItemsKept < channel.next; ++channel.first) {
    for (const Handle task : channel.items.front().tasks) overdue_reports_ += channel.unreported.erase(task);
    channel.items.pop_front();
  }
}

void WorkCounters::match(GpuClock& clock, std::vector<Outcome>& outcomes) {
  // Those that were too early stay so until more is placed.
  if (!unplaced_.empty() && unplaced_.front().is_placed()) early_reports_ = 0;
  for (; !unplaced_.empty() && unplaced_.front().is_placed(); unplaced_.pop_front()) {
    place(unplaced_.front(), outcomes);
    placeable_behind_first_ = 0;
  }
  const auto is_done = [&](const Report& report) { return is_lost_ || match(report, clock, outcomes); };
  reports_.erase(std::remove_if(reports_.begin() + early_reports_, reports_.end(), is_done), reports_.end());
  early_reports_ = std::ssize(reports_);
}

}  // namespace ringside
