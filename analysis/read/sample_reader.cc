#include "analysis/read/sample_reader.h"

#include "analysis/read/field_reader.h"
#include "analysis/read/json_values.h"
#include "analysis/read/sampled_members.h"
#include "common/base/settings.h"

namespace ringside::analysis {
namespace {

std::optional<Kind> operation_kind_named(std::string_view name) {
  for (std::uint8_t code = 0; code < kOperationKinds; ++code)
    if (category_of(Kind{code}) == name) return Kind{code};
  return std::nullopt;
}

// What frames a sample's fields. Empty if the line lacks what every sample has.
std::optional<StoredEvent> frame_of(Object line) {
  const std::optional<Kind> kind = operation_kind_named(string_of(member_of(line, "kind")));
  const std::int64_t weight = integer_of(member_of(line, "weight"));
  const Nanos start = checked_time(integer_of(member_of(line, "start_unix_ns")));
  const bool has_source = !string_of(member_of(line, "duration_source")).empty();
  if (!kind || !has_source || weight <= 0 || weight > kLargestWeight || start == 0) return std::nullopt;
  StoredEvent sample{.weight = static_cast<std::uint32_t>(weight)};
  sample.event.kind = *kind;
  sample.event.origin = sample.event.start = start;
  sample.event.end = start + checked_duration(integer_of(member_of(line, "duration_ns")));
  return sample;
}

}  // namespace

bool SampleSet::add(Object line, const std::string& path) {
  std::optional<StoredEvent> sample = frame_of(line);
  if (!sample) return false;
  const Nanos started = checked_time(integer_of(member_of(line, "process_start_unix_ns")));
  const ProcessKey process{static_cast<double>(started), std::string(string_of(member_of(line, "host"))),
                           integer_of(member_of(line, "pid"))};
  const std::string job(string_of(member_of(line, "job")));

  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = processes_.try_emplace({process, job});
  auto& [capture, samples] = place->second;
  if (is_new) {
    capture.path = path;
    capture.host = process.host;
    capture.pid = process.pid;
    capture.job = job;
    capture.process_start = started;
    capture.rank = rank_of(member_of(line, "process_rank"));
    capture.world_size = std::max(rank_of(member_of(line, "world_size")), 0);
  }
  read_sample_fields(line, *sample, capture.names);
  samples.push_back(*sample);
  return true;
}

std::vector<Capture> SampleSet::captures() && {
  std::vector<Capture> all;
  for (auto& [key, process] : processes_) {
    fill_from_samples(process.capture, std::move(process.samples));
    if (process.capture.events > 0) all.push_back(std::move(process.capture));
  }
  return all;
}

}  // namespace ringside::analysis
