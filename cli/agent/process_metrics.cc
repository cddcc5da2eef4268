#include "cli/agent/process_metrics.h"

#include "analysis/text/phrases.h"
#include "cli/agent/step_time.h"
#include "cli/host/users.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr Metric kOperations{"ringside_operations_total", kCounter, "Finished operations, exact."},
    kOperationBytes{"ringside_operation_bytes_total", kCounter, "Their bytes, exact."},
    kOperationSeconds{"ringside_operation_seconds_total", kCounter, "Their durations, exact."},
    kLostEvents{"ringside_lost_events_total", kCounter, "Events that Ringside dropped."},
    kBadStamps{"ringside_bad_gpu_stamps_total", kCounter, "Operations whose GPU stamps were refused."},
    kMissedSamples{"ringside_missed_samples_total", kCounter,
                   "Samples that were overwritten or damaged before the agent read them."},
    kOwnCpu{"ringside_cpu_seconds_total", kCounter, "CPU time of Ringside's threads in the process."},
    kRecordedTime{"ringside_recorded_seconds_total", kCounter,
                  "Time from loading Ringside to its last heartbeat."},
    kRunning{"ringside_running", kGauge, "1 until the process ends."},
    kPaused{"ringside_paused", kGauge, "1 while recording is paused."},
    kWeight{"ringside_sample_weight", kGauge, "One event in this many is sampled."},
    kOpenOperations{"ringside_open_operations", kGauge, "Operations of all kinds that have not ended."},
    kOldestOpen{"ringside_oldest_open_operation_age_seconds", kGauge, "The age of the oldest of them, or 0."},
    kHeartbeatAge{"ringside_heartbeat_age_seconds", kGauge, "Time since the process last wrote its map."},
    kStepTime{"ringside_step_seconds", kGauge, "The median time of the latest steps."},
    kWirePace{"ringside_wire_seconds_per_byte", kGauge,
              "The recent time on the wire of what it sends, estimated."},
    kCommInfo{"ringside_communicator_info", kGauge,
              "The process's place in a communicator, by which peers are numbered."};

constexpr std::array<std::pair<const char*, std::uint64_t ringside_losses::*>, 4> kLossCauses{
    {{"ring_full", &ringside_losses::ring_full},
     {"no_slot", &ringside_losses::no_slot},
     {"no_parent", &ringside_losses::no_parent},
     {"trace_overflow", &ringside_losses::trace_overflow}}};

// A series that comes back starts from nothing, so rare collectives keep theirs for longer while there is
// room.
constexpr int kIdleExpiries = 12;

template <typename T>
void raise(T& highest, T value) {
  highest = std::max(highest, value);
}

double in_seconds(auto nanoseconds) { return static_cast<double>(nanoseconds) / kSecond; }

}  // namespace

ProcessMetrics::ProcessMetrics(const analysis::MapReading& first, std::size_t most_series,
                               SeriesBudget& users_budget)
    : labels_{{"user", label_text(user_name(first.id.user))},
              {"job_id", label_text(text_of(first.process.job))},
              {"rank", std::to_string(first.process.rank)},
              {"process", fmt::format("{}-{}", first.id.pid, first.id.start)}},
      budget_(most_series, &users_budget),
      has_room_(budget_.take(kOwnSeries)) {}

void ProcessMetrics::take_totals(const analysis::MapReading& reading) {
  for (unsigned kind = 0; kind < kOperationKinds; ++kind)
    for (const auto total : {&ringside_total::count, &ringside_total::bytes, &ringside_total::duration_ns})
      raise(totals_[kind].*total, reading.totals[kind].*total);
  for (const auto& [cause, count] : kLossCauses) raise(losses_.*count, reading.losses.*count);
  raise(losses_.bad_gpu_stamps, reading.losses.bad_gpu_stamps);
  raise(cpu_ns_, reading.recorder.cpu_ns);
  raise(recorded_seconds_, in_seconds(reading.header.heartbeat_unix_ns) - in_seconds(reading.id.start));
}

void ProcessMetrics::take_state(const analysis::MapReading& reading, Nanos now) {
  running_ = reading.is_alive();
  paused_ = reading.recorder.paused;
  sample_weight_ = reading.header.sample_weight;
  heartbeat_ = std::max<Nanos>(reading.header.heartbeat_unix_ns, 0);
  open_count_ = reading.state.open_count;
  oldest_open_ = kForever;
  for (const ringside_sample& open : reading.state.open)
    if (is_pending(open)) oldest_open_ = std::min(oldest_open_, open.start_unix_ns);
  for (const ringside_communicator& comm : reading.state.communicators) {
    if (comm.comm == 0) continue;
    comms_.find({comm.comm, comm.rank}, now, [&] {
      return CommRow{{{"comm", hex(comm.comm)},
                      {"comm_name", label_text(text_of(comm.name))},
                      {"comm_rank", std::to_string(comm.rank)},
                      {"ranks", std::to_string(comm.ranks)}}};
    });
  }
}

// It reads all the summaries, so it is done ever less often.
void ProcessMetrics::take_step_time(const analysis::MapReading& reading, Nanos now) {
  if (!running_ || now < next_step_time_) return;
  next_step_time_ = now + std::clamp((now - first_read_) / 2, kSecond, 30 * kSecond);
  step_time_ = latest_step_time(reading);
}

void ProcessMetrics::take_place(const analysis::MapReading& reading, const RecentReadings& probed,
                                Nanos now) {
  if (now < next_place_) return;
  next_place_ = now + std::clamp((now - first_read_) / 2, kSecond, 60 * kSecond);
  const std::string node = probed.name_in(reading.id, Measure::kNode);
  place_ = {{"host", label_text(node.empty() ? text_of(reading.process.host) : node)},
            {"nic", label_text(probed.name_in(reading.id, Measure::kNearestPort))}};
}

std::uint64_t ProcessMetrics::take(const analysis::MapReading& reading, Nanos now, Nanos expiry) {
  last_read_ = now;
  take_totals(reading);
  take_state(reading, now);
  take_step_time(reading, now);
  comms_.forget_unused_since(now - expiry);
  // An earlier agent may have counted more than the map still holds. From zero, Prometheus sees a plain
  // reset.
  if (reading.joined_late) return 0;
  missed_samples_ += static_cast<double>(reading.overwritten + reading.damaged);
  wire_.add(reading.samples, now);
  const std::uint64_t homeless = estimates_.take(reading, now);
  estimates_.forget_unused_since(now - expiry * (homeless > 0 ? 1 : kIdleExpiries));
  return homeless;
}

void ProcessMetrics::collect(Nanos since, Families& families, InspectorMerger& inspector) const {
  for (std::uint8_t kind = 0; kind < kOperationKinds; ++kind) {
    const Labels labels = labels_ + Labels{{"kind", std::string(category_of(Kind{kind}))}};
    families.add(kOperations, labels, static_cast<double>(totals_[kind].count));
    families.add(kOperationBytes, labels, static_cast<double>(totals_[kind].bytes));
    families.add(kOperationSeconds, labels, in_seconds(totals_[kind].duration_ns));
  }
  for (const auto& [cause, count] : kLossCauses)
    families.add(kLostEvents, labels_ + Labels{{"cause", cause}}, static_cast<double>(losses_.*count));
  families.add(kBadStamps, labels_, static_cast<double>(losses_.bad_gpu_stamps));
  families.add(kMissedSamples, labels_, missed_samples_);
  families.add(kOwnCpu, labels_, in_seconds(cpu_ns_));
  families.add(kRecordedTime, labels_, recorded_seconds_);
  families.add(kRunning, labels_, running_);
  comms_.for_each([&](const CommRow& row) { families.add(kCommInfo, labels_ + row.labels, 1); });
  estimates_.collect(labels_, since, families, inspector);
  if (const std::optional<double> pace = wire_.seconds_for_byte())
    families.add(kWirePace, labels_ + place_, *pace);
  if (!running_) return;
  const auto age_of = [now = unix_now()](Nanos time) { return in_seconds(std::max<Nanos>(now - time, 0)); };
  if (step_time_) families.add(kStepTime, labels_, in_seconds(*step_time_));
  families.add(kPaused, labels_, paused_);
  families.add(kWeight, labels_, sample_weight_);
  families.add(kOpenOperations, labels_, open_count_);
  families.add(kOldestOpen, labels_, age_of(oldest_open_));
  families.add(kHeartbeatAge, labels_, age_of(heartbeat_));
}

}  // namespace ringside::cli
