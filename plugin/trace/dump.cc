#include "plugin/trace/dump.h"

#include "common/trace/chrome_writer.h"

namespace ringside {
namespace {

// More than each takes in a file, with its arrows, its counter and the name of its track.
constexpr std::uint64_t kBytesOfEvent = 900, kBytesOfAnnotation = 1024, kBytesOfCommunicator = 1024;
constexpr std::uint64_t kBytesOfMetadata = 16 << 10, kMostEscapedBytes = 6;
// The heads of the queues fit in this, and are written whatever the room.
constexpr std::uint64_t kLeastForOpen = 48 << 10;
constexpr std::uint64_t kEventsBetweenProgress = 2048;

std::uint64_t left_of(std::uint64_t room, std::uint64_t used) { return room - std::min(room, used); }

}  // namespace

void Dump::on_event(const Event& event, const Communicator& comm) {
  // Fabric slices have tracks of their own, so most need no communicator.
  if (comm.id != 0 || event.kind != Kind::kFabric) introduce(comm);
  parts_[part_].push_back({event});
  parts_[part_].back().event.comm = comm.id;  // 0 if its own is no longer known
}

void Dump::on_annotation(const Annotation& annotation) { annotations_.push_back(annotation); }

// How far a rank has got is the last call of each function, to each peer, in each communicator.
std::vector<Dump::Entry*> Dump::last_calls() {
  std::map<std::tuple<CommId, Name, int>, Entry*> by_series;
  for (const Part part : {kOpen, kTasks}) {
    for (Entry& entry : parts_[part]) {
      const Event& call = entry.event;
      if (!is_task(call.kind)) continue;
      Entry*& last = by_series[{call.comm, call.function, is_p2p(call.function) ? call.peer : -1}];
      if (!last || call.origin >= last->event.origin) last = &entry;
    }
  }
  std::vector<Entry*> calls;
  calls.reserve(by_series.size());
  for (const auto& [series, last] : by_series) calls.push_back(last);
  return calls;
}

std::uint64_t Dump::keep_needed(std::uint64_t bytes) {
  enum Need { kRunningCall, kLastCall, kRunningWork, kQueuedCall, kQueuedWork };
  std::map<Entry*, Need> needs;
  for (const Part part : {kOpen, kOpenOnFabric}) {
    for (Entry& entry : parts_[part]) {
      const bool is_queued = entry.event.has(flag::kUnfinished) && entry.event.waiting_for == kQueueWait;
      needs.try_emplace(&entry, is_task(entry.event.kind) ? (is_queued ? kQueuedCall : kRunningCall)
                                                          : (is_queued ? kQueuedWork : kRunningWork));
    }
  }
  for (Entry* call : last_calls()) {
    Need& need = needs.try_emplace(call, kLastCall).first->second;
    need = std::min(need, kLastCall);
  }
  std::vector<std::pair<Entry*, Need>> in_order(needs.begin(), needs.end());
  std::ranges::stable_sort(in_order, {}, [](const auto& one) {
    return std::tuple(one.second, one.first->event.origin, one.first->event.kind == Kind::kProxyStep);
  });
  std::uint64_t kept = 0;
  for (const auto& [entry, need] : in_order) {
    entry->is_needed = true;
    entry->is_kept = kept + kBytesOfEvent <= bytes;
    if (entry->is_kept) kept += kBytesOfEvent;
  }
  return kept;
}

std::uint64_t Dump::keep_latest_of(Part part, std::uint64_t bytes) {
  std::uint64_t kept = 0;
  for (auto entry = parts_[part].rbegin(); entry != parts_[part].rend(); ++entry) {
    if (entry->is_needed) continue;
    entry->is_kept = kept + kBytesOfEvent <= bytes;
    if (entry->is_kept) kept += kBytesOfEvent;
  }
  return kept;
}

std::uint64_t Dump::keep_latest_annotations(std::uint64_t bytes) {
  std::ranges::stable_sort(annotations_, {}, &Annotation::end);
  const std::uint64_t kept = std::min(annotations_.size(), bytes / kBytesOfAnnotation);
  annotations_left_out_ = annotations_.size() - kept;
  return kept * kBytesOfAnnotation;
}

void Dump::keep_latest_steps(std::uint64_t bytes) {
  std::uint64_t steps = 0;
  for (const auto& chunk : steps_) steps += chunk->step_count;
  steps_left_out_ = left_of(steps, bytes / kBytesOfEvent);
}

// Each kind has a share of what those before it have left.
void Dump::cut_to(Room room) {
  std::uint64_t used = kBytesOfMetadata;
  for (const auto& [id, comm] : communicators_)
    used += kBytesOfCommunicator + 3 * kMostEscapedBytes * comm.name.size();
  used += keep_needed(std::max(left_of(room.for_open, used), kLeastForOpen));
  used += keep_latest_of(kTasks, left_of(room.for_history, used) / 2);
  used += keep_latest_of(kChannels, left_of(room.for_history, used) / 4);
  used += keep_latest_annotations(left_of(room.for_history, used) / 4);
  used += keep_latest_of(kDetails, left_of(room.for_history, used) / 4);
  keep_latest_steps(left_of(room.for_history, used));
}

Nanos Dump::earliest() const {
  Nanos time = kForever;
  for (const std::vector<Entry>& part : parts_)
    for (const Entry& entry : part) time = std::min(time, entry.event.start);
  for (const Annotation& annotation : annotations_) time = std::min(time, annotation.start);
  for (const auto& chunk : steps_) time = std::min(time, chunk->earliest);
  return time;
}

void Dump::write(ChromeWriter& writer, const std::function<void()>& on_progress) const {
  CaptureSummary ending = summary;
  ending.communicators.clear();
  for (const auto& [id, comm] : communicators_) {
    writer.add(comm);
    if (id != 0) ending.communicators.push_back(comm);
  }
  std::uint64_t written = 0, left_out = annotations_left_out_ + steps_left_out_;
  const auto add = [&](const auto& item) {
    writer.add(item);
    if (++written % kEventsBetweenProgress == 0) on_progress();
  };
  for (const std::vector<Entry>& part : parts_) {
    for (const Entry& entry : part) {
      if (entry.is_kept) add(entry.event);
      if (!entry.is_kept) ++(entry.is_needed ? ending.output_losses : left_out);
    }
  }
  std::for_each(annotations_.begin() + static_cast<std::ptrdiff_t>(annotations_left_out_), annotations_.end(),
                add);
  std::uint64_t steps = 0;
  for (const auto& chunk : steps_) {
    unpack_steps(chunk->used(), [&](const Event& step) {
      if (++steps > steps_left_out_) add(step);
    });
  }
  if (left_out > 0)
    ending.notes.push_back("Its " + std::to_string(left_out) +
                           " oldest events were left out, to keep it small.");
  writer.finish(ending);
}

}  // namespace ringside
