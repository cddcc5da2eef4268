// Builds a small job in memory: a ring of ranks, each on a host of its own, in one communicator.
#pragma once

#include <stdexcept>

#include "analysis/detect/detectors.h"
#include "analysis/read/member_builder.h"

namespace ringside::analysis {

constexpr std::uint64_t kPretendComm = 0xc0;
constexpr Nanos kPretendCompute = 2 * kMillisecond;

struct Collective {
  Name function = Name::kAllReduce;
  std::map<int, Nanos> host_delays{}, gpu_delays{};  // by rank
  std::map<int, int> link_slowdowns{};               // by sender
  std::function<void(int rank, Event& task)> alter{};
  // As DDP's later buckets are: called early, and computed while the previous collective runs.
  bool is_overlapped = false;
};

class PretendJob {
 public:
  explicit PretendJob(int ranks, Source source = Source::kGpu);

  // Each comes after some computing.
  PretendJob& run(int count, const Collective& collective = {});
  // These ranks call an all-reduce that does not end, and report it after that long. With `begun`, their GPUs
  // wait for data.
  PretendJob& hang(const std::vector<int>& ranks, bool begun = true, Nanos lasts = 10 * kSecond);

  // By rank, with what has happened since the last call.
  std::vector<Capture> take_captures(CaptureType type = CaptureType::kTrace);
  Job take_job(CaptureType type = CaptureType::kTrace);
  // Unix time.
  Nanos now() const;

 private:
  StoredEvent event_for(int rank, Kind kind, Name function) const;
  Nanos transfer(int sender, Name function, Nanos start, int slowdown);

  const int ranks_;
  const Source source_;
  std::vector<MemberBuilder> builders_;
  std::vector<Nanos> called_, computed_;  // by rank
  std::set<int> reporters_;
  std::optional<Nanos> hung_at_;
  std::map<Name, std::uint64_t> counts_;
  std::uint64_t task_ = kMaxThreads;
  Nanos now_ = kSecond, taken_at_ = kSecond;
};

// The one finding of a verdict, which must be of this kind.
template <typename Details>
const Details& only_finding(const Verdict& verdict) {
  if (verdict.findings.size() != 1)
    throw std::runtime_error(std::to_string(verdict.findings.size()) + " findings");
  return std::get<Details>(verdict.findings.front().details);
}

// Null if the verdict has no such doubt.
template <typename Wanted>
const Wanted* doubt_in(const Verdict& verdict) {
  for (const Doubt& doubt : verdict.doubts)
    if (const auto* found = std::get_if<Wanted>(&doubt)) return found;
  return nullptr;
}

}  // namespace ringside::analysis
