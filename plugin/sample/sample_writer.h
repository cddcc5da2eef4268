// Writes the process into its sample map: samples, summaries, digests, readings, exact totals, and what is
// open.
#pragma once

#include "common/model/range_totals.h"
#include "plugin/join/joiner.h"
#include "plugin/map/writer.h"
#include "plugin/probes/lulls.h"
#include "plugin/sample/digester.h"
#include "plugin/sample/sampler.h"
#include "plugin/sample/summarizer.h"

namespace ringside {

struct Recording {
  std::uint32_t sample_weight;
  bool paused;
};

class SampleWriter {
 public:
  SampleWriter(std::uint32_t weight, std::uint64_t seed) : sampler_(weight, seed) { take_only(0); }

  // `always` is what is recorded with no trace running. Whatever a trace adds is ignored here.
  void take_only(EventSet always);
  // It may have no memory. Then the time until one that has is a gap.
  void add_map(StoredMap map, Nanos now);
  bool has_bpf_map() const { return map_.has_bpf_map(); }
  std::string map_file() const { return map_.file(); }

  Recording recording() const { return {sampler_.weight(), paused_}; }
  void set_recording(Recording recording, Nanos now);

  [[gnu::always_inline]] void on_event(const Event& event, const Communicator& comm) {
    const auto kind = static_cast<unsigned>(event.kind);
    if (event.kind == Kind::kP2pGroup && (kinds_ & events::kP2p)) [[unlikely]]
      return summarizer_.on_other(event, comm);
    if (!(kinds_ >> kind & 1) || (event.kind == Kind::kKernel && event.has(flag::kBadGpuStamps))) return;
    if (is_task(event.kind) && event.origin < resumed_at_) [[unlikely]]
      return;
    if (event.kind != Kind::kProxyStep && event.kind != Kind::kFabric && !steps_always_) [[unlikely]]
      return take(without_traced_extras(event), comm);
    take(event, comm);
  }

  // The same for a step that has ended.
  [[gnu::always_inline]] void on_step(const Event& op, const Step& step, const Communicator& comm) {
    if (!(kinds_ & events::kProxyStep)) return;
    add_to_total(Kind::kProxyStep, step.bytes, step.end - step.start);
    if (const std::uint32_t weight =
            sampler_.draw_step(op.has(flag::kSend), step.bytes, step.end - step.start)) [[unlikely]]
      keep(step.event(op), comm, weight);
    summarizer_.on_step(op, step, comm);
    lulls_.on_step(op, step, comm);
  }

  void on_training_step(const Annotation& step) {
    if (!paused_) summarizer_.on_training_step(step);
  }
  void on_range(const Annotation& range) { ranges_.add(range.name, range.start, range.end); }
  void write_reading(const Reading& reading) {
    if (!paused_) map_.append(summary_of(reading, unix_offset_));
  }
  void write_environment(std::string_view text) { map_.write_environment(text); }
  void write_ending(const ringside_own_ending& ending) { map_.write_ending(ending); }
  // Writes the readings that are still being made.
  void flush_readings();

  // After each round of events. The tasks that were called before `tasks_until` have all come.
  void advance(Nanos now, Nanos tasks_until);
  void write_counters(const ringside_losses& losses, ringside_recorder recorder);
  void write_state(Joiner& joiner, Nanos now);
  void mark_exited(Nanos now);

  const ringside_total& total(Kind kind) const { return totals_[static_cast<unsigned>(kind)]; }
  std::uint64_t samples() const { return samples_; }

 private:
  void add_to_total(Kind kind, std::uint64_t bytes, Nanos duration) {
    ringside_total& total = totals_[static_cast<unsigned>(kind)];
    ++total.count;
    total.bytes += bytes;
    total.duration_ns += duration;
  }
  [[gnu::always_inline]] void take(const Event& event, const Communicator& comm) {
    if (event.kind == Kind::kProxyStep && !event.has(flag::kUnfinished)) [[unlikely]]
      return on_step(event, Step::of(event), comm);
    if (!event.has(flag::kUnfinished)) [[likely]]
      add_to_total(event.kind, event.bytes, event.duration());
    if (const std::uint32_t weight = sampler_.draw(event, comm)) [[unlikely]]
      keep(event, comm, weight);
    if (event.kind == Kind::kProxyStep) {
      summarizer_.on_other(event, comm);
    } else if (event.kind != Kind::kFabric) {
      if (is_task(event.kind)) {
        lulls_.on_call(event.origin);
        digester_.on_task(event, comm);
      }
      summarizer_.on_other(event, comm);
    }
  }
  void keep(const Event& event, const Communicator& comm, std::uint32_t weight);
  Event without_traced_extras(Event event) const;

  Sampler sampler_;
  MapWriter map_;
  EventSet always_ = 0;
  unsigned kinds_ = 0;  // a bit for each Kind that is taken now
  bool steps_always_ = false, paused_ = false, has_wanted_map_ = false;
  Nanos began_at_ = monotonic_now();
  Nanos paused_at_ = 0;
  Nanos resumed_at_ = 0;  // a task from the pause has no events to time it
  std::array<ringside_total, kOperationKinds> totals_{};
  std::uint64_t samples_ = 0;
  Nanos unix_offset_ = unix_offset();
  Summarizer summarizer_{map_, unix_offset_};
  Digester digester_{map_, unix_offset_, began_at_};
  RangeTotals ranges_{[this](const Reading& reading) { write_reading(reading); }};
  Lulls lulls_{[this](const Reading& reading) { write_reading(reading); }};
};

}  // namespace ringside
