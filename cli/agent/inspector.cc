#include "cli/agent/inspector.h"

#include <cmath>

#include "analysis/text/phrases.h"
#include "common/base/text.h"
#include "common/model/bandwidth.h"

namespace ringside::cli {
namespace {

constexpr std::array<Metric, 2> kInspectorTimes{
    {{"nccl_collective_exec_time_microseconds", kGauge, "As NCCL Inspector: the mean time of a collective."},
     {"nccl_p2p_exec_time_microseconds", kGauge, "As NCCL Inspector: the mean time of a send or receive."}}};
constexpr std::array<Metric, 2> kInspectorBandwidths{
    {{"nccl_bus_bandwidth_gbs", kGauge,
      "As NCCL Inspector: the geometric mean of collectives' bus bandwidth."},
     {"nccl_p2p_bus_bandwidth_gbs", kGauge,
      "As NCCL Inspector: the geometric mean of sends' or receives' bandwidth."}}};

// A whole number of the largest unit that fits.
struct SizeRange {
  explicit SizeRange(std::uint64_t bytes) : count(bytes) {
    for (; count >= 1024 && unit < 4; count /= 1024) ++unit;
  }
  std::string text() const {
    return count == 0
               ? "0B"
               : fmt::format("{}-{}{}", count, count + 1, std::array{"B", "KB", "MB", "GB", "TB"}[unit]);
  }

  std::uint64_t count;
  unsigned unit = 0;
};

std::string or_unknown(std::string_view text) { return text.empty() ? "unknown" : label_text(text); }

InspectorRow new_inspector_row(const ringside_sample& task, const analysis::MapReading& reading) {
  const auto& comms = reading.state.communicators;
  const auto found = std::ranges::find(comms, task.comm, &ringside_communicator::comm);
  const ringside_communicator comm = found == comms.end() ? ringside_communicator{} : *found;
  const std::uint32_t gpu = reading.recorder.gpu_plus_one;
  const bool is_p2p = Kind{task.kind} == Kind::kP2p;
  Labels labels{
      {"version", "v5.1"},
      {"slurm_job_id", or_unknown(reading.recorder.job_is_slurms ? text_of(reading.process.job) : "")},
      {"gpu", gpu ? fmt::format("GPU{}", gpu - 1) : "unknown"},
      {"comm_name", or_unknown(text_of(comm.name))},
      {"n_nodes", std::to_string(comm.nodes)},
      {"nranks", std::to_string(task.ranks)},
      {is_p2p ? "p2p_operation" : "collective", or_unknown(reading.names[task.function])},
      {"message_size", SizeRange(task.bytes).text()}};
  if (!is_p2p)
    labels.push_back({"algo_proto", or_unknown(reading.names[task.algorithm]) + "_" +
                                        or_unknown(reading.names[task.protocol])});
  return {std::move(labels), is_p2p};
}

}  // namespace

bool add_for_inspector(SeriesTable<InspectorRow>& table, const ringside_sample& task,
                       const analysis::MapReading& reading, Nanos now) {
  const SizeRange size(task.bytes);
  const std::uint64_t shape =
      size.count << 32 | size.unit << 24 | task.function << 16 | task.algorithm << 8 | task.protocol;
  InspectorRow* row = table.find({task.comm, shape}, now, [&] { return new_inspector_row(task, reading); });
  if (!row) return false;
  // Inspector times the kernel, which a proxy's span can begin long before.
  const Nanos duration = blocked_time(task).value_or(task.duration_ns);
  row->microseconds.add(static_cast<double>(duration) / kMicrosecond, task.weight, now);
  const auto bus = bandwidth_of(Name{task.function}, task.bytes, task.ranks, duration, task.flags).bus;
  if (bus && *bus > 0) row->log_bandwidth.add(std::log(*bus), task.weight, now);
  return true;
}

void InspectorMerger::add(const InspectorRow& row) {
  if (!row.microseconds.has_values_since(since_)) return;
  InspectorRow& merged = rows_[row.labels];
  merged.is_p2p = row.is_p2p;
  merged.microseconds.merge(row.microseconds);
  merged.log_bandwidth.merge(row.log_bandwidth);
}

void InspectorMerger::collect(const std::string& node, Families& families) const {
  for (const auto& [own, row] : rows_) {
    const Labels labels = Labels{{"node", node}} + own;
    families.add(kInspectorTimes[row.is_p2p], labels, row.microseconds.mean());
    if (row.log_bandwidth.has_values_since(since_))
      families.add(kInspectorBandwidths[row.is_p2p], labels, std::exp(row.log_bandwidth.mean()));
  }
}

}  // namespace ringside::cli
