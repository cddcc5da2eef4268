#include "cli/agent/estimates.h"

#include <bit>
#include <cmath>
#include <set>

#include "analysis/text/phrases.h"
#include "common/base/text.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {
namespace {

constexpr Metric kCollectiveOperations{"ringside_collective_operations_total", kCounter,
                                       "Collectives, sends and receives, estimated."},
    kCollectiveBytes{"ringside_collective_bytes_total", kCounter,
                     "Their bytes as NCCL counts them, estimated."},
    kCollectiveDuration{"ringside_collective_duration_seconds", kHistogram, "Their durations, estimated."},
    kBusBytes{"ringside_collective_bus_bytes_total", kCounter,
              "Their bus bandwidth times their duration, estimated."},
    kBusBandwidth{"ringside_collective_bus_bandwidth_bytes_per_second", kGauge,
                  "Their bus bandwidth in the last minute that had samples."},
    kBlocked{"ringside_blocked_seconds_total", kCounter,
             "Time from the GPU's arrival in a collective to its end, estimated. A late rank has the least."},
    kPeerBytes{"ringside_peer_bytes_total", kCounter, "Bytes of network steps, estimated."},
    kPeerWaits{"ringside_peer_wait_seconds_total", kCounter,
               "Waits of network steps, estimated. Steps overlap."},
    kFabricOperations{"ringside_fabric_operations_total", kCounter, "libfabric's operations, estimated."},
    kFabricBytes{"ringside_fabric_bytes_total", kCounter, "Their bytes, estimated."},
    kFabricSeconds{"ringside_fabric_seconds_total", kCounter,
                   "Their times from post to completion, estimated. They overlap."},
    kFabricErrors{"ringside_fabric_errors_total", kCounter, "Those that failed, estimated."},
    kFabricRetried{"ringside_fabric_retried_total", kCounter, "Those that first met FI_EAGAIN, estimated."};

// Class n holds the sizes up to 4^n KiB.
unsigned size_class_of(std::uint64_t bytes) {
  return (std::bit_width((std::max<std::uint64_t>(bytes, 1) - 1) >> 10) + 1) / 2;
}
std::string size_class_text(unsigned size_class) {
  return fmt::format("{}{}", 1 << 2 * (size_class % 5),
                     std::array{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}[size_class / 5]);
}

Labels label_of(int comm_rank) {
  return comm_rank == Estimates::kOnlyRank ? Labels{} : Labels{{"comm_rank", std::to_string(comm_rank)}};
}

// The communicators in which the process has several ranks, as with several GPUs.
std::set<std::uint64_t> comms_held_twice(const MapReader::State& state) {
  std::map<std::uint64_t, int> first_ranks;
  std::set<std::uint64_t> twice;
  for (const ringside_communicator& comm : state.communicators)
    if (first_ranks.try_emplace(comm.comm, comm.rank).first->second != comm.rank) twice.insert(comm.comm);
  return twice;
}

}  // namespace

bool Estimates::add_task(const ringside_sample& task, int comm_rank, const analysis::MapReading& reading,
                         Nanos now) {
  const std::string function = label_text(reading.names[task.function]);
  const bool timed = is_timed_task(task);
  const Source source = timed ? Source{task.duration_source} : Source::kEnqueueOnly;
  const unsigned size_class = size_class_of(task.bytes);
  const auto ranks = static_cast<std::uint32_t>(task.ranks);
  // By its text, as two ids can have one.
  const SeriesTable<CollectiveRow>::Key key{std::hash<std::string>()(function),
                                            static_cast<std::uint64_t>(comm_rank) << 40 |
                                                std::uint64_t{ranks} << 16 | size_class << 8 |
                                                static_cast<unsigned>(source)};
  CollectiveRow* row = collectives_.find(key, now, [&] {
    return CollectiveRow{label_of(comm_rank) + Labels{{"collective", function},
                                                      {"size_class", size_class_text(size_class)},
                                                      {"ranks", std::to_string(ranks)},
                                                      {"source", std::string(text_of(source))}}};
  });
  const double weight = task.weight;
  const std::optional<Nanos> blocked = blocked_time(task);
  if (blocked && timed && Kind{task.kind} == Kind::kColl) {
    BlockedRow* own = blocked_.find({comm_rank, 0}, now, [&] { return BlockedRow{label_of(comm_rank)}; });
    if (own) own->seconds += weight * static_cast<double>(*blocked) / kSecond;
  }
  if (!row) return false;
  row->operations += weight;
  row->bytes += weight * static_cast<double>(task.bytes);
  if (!timed) return true;

  const auto duration = static_cast<Nanos>(task.duration_ns);
  const double seconds = weight * static_cast<double>(duration) / kSecond;
  std::size_t bucket = 0;
  while (bucket < kBuckets && duration > bucket_limit(bucket)) ++bucket;
  row->buckets[bucket] += task.weight;
  row->seconds += seconds;
  if (const auto bus =
          bandwidth_of(Name{task.function}, task.bytes, task.ranks, blocked.value_or(duration), task.flags)
              .bus) {
    row->bus_bytes += *bus * 1e9 * seconds;
    row->bus_bandwidth.add(*bus * 1e9, seconds, now);
  }
  return add_for_inspector(inspector_, task, reading, now);
}

bool Estimates::add_step(const ringside_sample& step, int comm_rank, Nanos now) {
  const bool sends = step.flags & flag::kSend;
  const std::uint64_t ends =
      static_cast<std::uint64_t>(comm_rank) << 32 | static_cast<std::uint32_t>(step.peer);
  PeerRow* row = peers_.find({step.comm, ends << 1 | sends}, now, [&] {
    return PeerRow{label_of(comm_rank) + Labels{{"comm", hex(step.comm)},
                                                {"peer", std::to_string(step.peer)},
                                                {"direction", sends ? "send" : "recv"}},
                   sends};
  });
  if (!row) return false;
  const double weight = step.weight;
  row->bytes += weight * static_cast<double>(step.bytes);
  for (unsigned wait = 0; wait < kTimedWaits; ++wait)
    row->waits[wait] += weight * static_cast<double>(waits_of(step)[wait]);
  return true;
}

bool Estimates::add_fabric(const ringside_sample& sample, const analysis::MapReading& reading, Nanos now) {
  const bool sends = sample.flags & flag::kSend;
  const std::string nic = label_text(reading.names[sample.nic]);
  RailRow* row = rails_.find({std::hash<std::string>()(nic), sends}, now, [&] {
    return RailRow{{{"nic", nic}, {"direction", sends ? "send" : "recv"}}};
  });
  if (!row) return false;
  const double weight = sample.weight;
  row->operations += weight;
  row->bytes += weight * static_cast<double>(sample.bytes);
  row->seconds += weight * static_cast<double>(sample.duration_ns) / kSecond;
  if (sample.flags & flag::kFailed) row->errors += weight;
  if (sample.flags & flag::kRetried) row->retried += weight;
  return true;
}

std::uint64_t Estimates::take(const analysis::MapReading& reading, Nanos now) {
  const std::set<std::uint64_t> held_twice = comms_held_twice(reading.state);
  std::uint64_t homeless = 0;
  for (const ringside_sample& sample : reading.samples) {
    if (sample.flags & flag::kUnfinished) continue;  // as the exact totals do
    if (is_forwarded_step(sample)) continue;
    const int comm_rank = held_twice.contains(sample.comm) ? sample.rank : kOnlyRank;
    if (Kind{sample.kind} == Kind::kProxyStep) homeless += !add_step(sample, comm_rank, now);
    if (Kind{sample.kind} == Kind::kFabric) homeless += !add_fabric(sample, reading, now);
    if (is_task(Kind{sample.kind})) homeless += !add_task(sample, comm_rank, reading, now);
  }
  return homeless;
}

void Estimates::forget_unused_since(Nanos time) {
  blocked_.forget_unused_since(time);
  collectives_.forget_unused_since(time);
  peers_.forget_unused_since(time);
  rails_.forget_unused_since(time);
  inspector_.forget_unused_since(time);
}

void Estimates::collect(const Labels& process, Nanos since, Families& families,
                        InspectorMerger& inspector) const {
  blocked_.for_each(
      [&](const BlockedRow& row) { families.add(kBlocked, process + row.labels, row.seconds); });
  collectives_.for_each([&](const CollectiveRow& row) {
    const Labels labels = process + row.labels;
    families.add(kCollectiveOperations, labels, row.operations);
    families.add(kCollectiveBytes, labels, row.bytes);
    if (row.bus_bytes > 0) families.add(kBusBytes, labels, row.bus_bytes);
    if (row.bus_bandwidth.has_values_since(since))
      families.add(kBusBandwidth, labels, row.bus_bandwidth.mean());
    if (row.buckets == decltype(row.buckets){}) return;
    prometheus::ClientMetric::Histogram& histogram = families.add(kCollectiveDuration, labels).histogram;
    histogram.sample_sum = row.seconds;
    for (std::size_t bucket = 0; bucket <= kBuckets; ++bucket)
      histogram.bucket.push_back(
          {histogram.sample_count += row.buckets[bucket],
           bucket < kBuckets ? static_cast<double>(bucket_limit(bucket)) / kSecond : HUGE_VAL});
  });
  peers_.for_each([&](const PeerRow& row) {
    const Labels labels = process + row.labels;
    families.add(kPeerBytes, labels, row.bytes);
    for (const Wait wait : waits_of_step(row.sends))
      families.add(kPeerWaits, labels + Labels{{"wait", std::string(text_of(wait))}},
                   row.waits[wait] / kSecond);
  });
  rails_.for_each([&](const RailRow& row) {
    const Labels labels = process + row.labels;
    families.add(kFabricOperations, labels, row.operations);
    families.add(kFabricBytes, labels, row.bytes);
    families.add(kFabricSeconds, labels, row.seconds);
    families.add(kFabricErrors, labels, row.errors);
    families.add(kFabricRetried, labels, row.retried);
  });
  inspector_.for_each([&](const InspectorRow& row) { inspector.add(row); });
}

}  // namespace ringside::cli
