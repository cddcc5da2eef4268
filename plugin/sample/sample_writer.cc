#include "plugin/sample/sample_writer.h"

#include "common/base/text.h"
#include "common/model/sample.h"

namespace ringside {
namespace {

constexpr unsigned bit(Kind kind) { return 1U << static_cast<unsigned>(kind); }
static_assert(bit(Kind::kColl) == events::kColl && bit(Kind::kP2p) == events::kP2p &&
              bit(Kind::kProxyOp) == events::kProxyOp && bit(Kind::kProxyStep) == events::kProxyStep &&
              bit(Kind::kKernel) == events::kKernel);

// Sorts what the joiner holds into the open and the ended, which it has merely not retired yet.
struct OpenOperations final : EventSink {
  void on_event(const Event& event, const Communicator& comm) override {
    if (!is_operation(event.kind)) return;
    if (keeps_tasks && is_task(event.kind)) tasks.emplace_back(event, StoredComm{comm.hash, comm.ranks});
    if (event.has(flag::kUnfinished)) {
      open.push_back(event);
    } else if (is_task(event.kind) && event.source != Source::kEnqueueOnly) {
      ringside_position& last = ended[event.comm];
      if (event.end >= last.unix_ns) last = position_of(event, event.end);
    }
  }
  void on_annotation(const Annotation& /*annotation*/) override {}

  std::vector<Event> open;
  std::map<CommId, ringside_position> ended;
  bool keeps_tasks = false;
  std::vector<std::pair<Event, StoredComm>> tasks;
};

ringside_communicator row_of(const CommState& comm, const ringside_position& ended, Nanos unix_offset) {
  ringside_communicator row{comm.info.hash,
                            comm.info.rank,
                            comm.info.ranks,
                            comm.info.nodes,
                            comm.info.closed,
                            comm.last_enqueued,
                            ended.unix_ns > comm.last_finished.unix_ns ? ended : comm.last_finished,
                            {}};
  for (ringside_position* position : {&row.last_enqueued, &row.last_finished})
    if (position->unix_ns != 0) position->unix_ns += unix_offset;
  row.last_enqueued.gpu_timing = static_cast<std::uint8_t>(comm.info.gpu_timing_now);
  copy_text(row.name, comm.info.name);
  return row;
}

// The map has room for the first of these: those with open work, the one that numbers the job's ranks, and
// then the latest to be used or made.
std::vector<const CommState*> in_order_of_listing(const Communicators& comms,
                                                  const std::map<CommId, Nanos>& with_open_work) {
  std::vector<const CommState*> all;
  for (const auto& [id, comm] : comms.all())
    if (id != 0) all.push_back(&comm);
  std::ranges::sort(all, std::greater(), [&](const CommState* comm) {
    const CommId id = comm->info.id;
    return std::tuple(with_open_work.contains(id), !comm->info.closed, id == 1, comm->last_enqueued.unix_ns,
                      id);
  });
  const auto listed = all.begin() + std::min<std::ptrdiff_t>(std::ssize(all), RINGSIDE_MAP_COMMUNICATORS);
  std::ranges::sort(all.begin(), listed, {},
                    [](const CommState* comm) { return std::pair(comm->info.closed, comm->info.id); });
  return all;
}

}  // namespace

void SampleWriter::take_only(EventSet always) {
  always_ = always;
  kinds_ = paused_ ? 0 : (always & (bit(Kind::kFabric) - 1)) | bit(Kind::kFabric);
  steps_always_ = always & events::kProxyStep;
}

void SampleWriter::add_map(StoredMap map, Nanos now) {
  const bool is_late = std::exchange(has_wanted_map_, true) && !map_;
  map_.add(std::move(map));
  if (is_late) map_.append(summary_of(RINGSIDE_SUMMARY_GAP, began_at_ + unix_offset_, now + unix_offset_));
}

void SampleWriter::set_recording(Recording recording, Nanos now) {
  if (paused_ && !recording.paused) {
    resumed_at_ = now;
    digester_.resume(now);
  }
  if (!paused_ && recording.paused) {
    paused_at_ = now;
    digester_.stop(now);
  }
  if (paused_) summarizer_.note_pause(paused_at_, now);
  sampler_.set_weight(recording.sample_weight);
  paused_ = recording.paused;
  take_only(always_);
}

void SampleWriter::keep(const Event& event, const Communicator& comm, std::uint32_t weight) {
  if (!map_) return;
  ringside_sample sample = sample_of(event, {comm.hash, comm.ranks}, unix_offset_);
  sample.weight = weight;
  map_.append(sample);
  ++samples_;
}

Event SampleWriter::without_traced_extras(Event event) const {
  event.waits = {};
  if (event.kind == Kind::kProxyOp) event.bytes = 0;
  if (!is_task(event.kind)) return event;
  event.task_facts.data_ready = 0;
  if (event.source == Source::kProxy && !(kinds_ & events::kProxyOp)) {
    event.source = Source::kEnqueueOnly;
    event.start = event.end = event.origin;
  }
  return event;
}

void SampleWriter::advance(Nanos now, Nanos tasks_until) {
  if (paused_) summarizer_.note_pause(paused_at_, now);
  summarizer_.advance(now);
  digester_.advance(now, tasks_until);
  ranges_.advance(now);
  lulls_.advance(now);
}

void SampleWriter::flush_readings() {
  ranges_.advance(kForever);
  lulls_.advance(kForever);
}

void SampleWriter::mark_exited(Nanos now) {
  flush_readings();
  digester_.stop(now);
  summarizer_.keep_latest_calls();
  map_.mark_exited();
}

void SampleWriter::write_counters(const ringside_losses& losses, ringside_recorder recorder) {
  // Follows a step or a slew of the wall clock, but not the jitter of reading it.
  if (const Nanos offset = unix_offset(); std::abs(offset - unix_offset_) > kMicrosecond)
    unix_offset_ = offset;
  recorder.paused = paused_;
  map_.write_counters(totals_, losses, recorder, sampler_.weight());
}

void SampleWriter::write_state(Joiner& joiner, Nanos now) {
  if (!map_) return;
  OpenOperations operations;
  operations.keeps_tasks = summarizer_.wants_pending_calls(now);
  joiner.show_open(now, operations);
  if (operations.keeps_tasks) summarizer_.keep_pending_calls(std::move(operations.tasks), now);
  std::vector<Event>& open = operations.open;
  std::map<CommId, Nanos> oldest_call;
  for (const Event& event : open) {
    Nanos& oldest = oldest_call.try_emplace(event.comm, event.origin).first->second;
    oldest = std::min(oldest, event.origin);
  }
  const auto shown = open.begin() + std::min<std::ptrdiff_t>(std::ssize(open), RINGSIDE_MAP_OPEN);
  // One communicator's queue must not crowd out what the others wait in.
  const auto heads_end = std::partition(open.begin(), open.end(), [&](const Event& event) {
    return is_task(event.kind) && event.origin == oldest_call[event.comm];
  });
  const auto by_age = [](const Event& event) { return std::tuple(event.origin, event.kind, event.start); };
  if (heads_end < shown) {
    std::ranges::nth_element(heads_end, shown, open.end(), {}, by_age);
  } else {
    std::ranges::nth_element(open.begin(), shown, heads_end, {}, by_age);
  }
  std::ranges::sort(open.begin(), shown, {}, by_age);
  std::vector<ringside_sample> samples;
  std::transform(open.begin(), shown, std::back_inserter(samples), [&](const Event& event) {
    const Communicator& comm = joiner.communicators()[event.comm].info;
    return sample_of(event, {comm.hash, comm.ranks}, unix_offset_);
  });

  std::vector<ringside_communicator> rows;
  for (const CommState* comm : in_order_of_listing(joiner.communicators(), oldest_call))
    rows.push_back(row_of(*comm, operations.ended[comm->info.id], unix_offset_));
  map_.write_state(rows, samples, open.size());
}

}  // namespace ringside
