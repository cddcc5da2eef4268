#include "analysis/observe/observations.h"
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

// Its proxy sends for 3 ms after its GPU has begun the next one. NCCL reports the send to self first.
Capture all_to_alls_of(int rank) {
  MemberBuilder builder;
  std::uint64_t task = 0;
  for (std::uint64_t seq = 0; seq < 4; ++seq) {
    const Nanos arrival = kSecond + static_cast<Nanos>(seq) * 10 * kMillisecond;
    StoredEvent group{.event = {.kind = Kind::kP2pGroup, .task = task + kMaxThreads},
                      .comm = {kPretendComm, 2}};
    group.event.group = {.sends = 2, .receives = 2};
    for (const int peer : {rank, 1 - rank}) {
      for (const Name function : {Name::kSend, Name::kRecv}) {
        StoredEvent stored{.comm = {kPretendComm, 2}};
        Event& event = stored.event;
        event.kind = Kind::kP2p;
        event.source = peer == rank ? Source::kEnqueueOnly : Source::kProxy;
        event.function = function;
        event.rank = rank;
        event.peer = peer;
        event.seq = seq;
        event.task = task += kMaxThreads;
        event.origin = event.start = arrival - kMillisecond + static_cast<Nanos>(task / kMaxThreads);
        event.end = peer == rank ? event.start : arrival + 13 * kMillisecond;
        event.task_facts = {.data_ready = peer != rank && function == Name::kSend ? arrival : 0};
        builder.add(stored, 0);
      }
    }
    builder.add(group, 0);
  }
  Capture capture;
  capture.host = "gpu-" + std::to_string(rank);
  capture.pid = capture.rank = rank;
  capture.first_event = 0;
  capture.stopped = capture.last_event = 2 * kSecond;
  builder.member().ranks = 2;
  std::move(builder).add_to(capture);
  return capture;
}

}  // namespace

TEST_CASE("an all-to-all that is timed by its proxy ends no later than the next begins", "[arrival]") {
  std::vector<Capture> captures;
  for (const int rank : {0, 1}) captures.push_back(all_to_alls_of(rank));
  Job job;
  job.append(std::move(captures));
  const Observations seen = observe(job);
  const std::span<const Kernel> kernels = seen.kernels_of(seen.timelines.front());
  REQUIRE(kernels.size() == 4);
  CHECK(kernels[1].end == kernels[2].arrival);
}

TEST_CASE("an end that is stamped just after another stream has gone on came before that", "[arrival]") {
  constexpr Nanos kLateStamp = 100 * kMicrosecond;
  Nanos gathered = 0;
  const Collective gather{.function = Name::kAllGather,
                          .alter = [&](int /*rank*/, Event& task) { gathered = task.end; }};
  const Collective of_other_stream{
      .function = Name::kReduceScatter,
      .alter = [&](int /*rank*/, Event& task) { task.start = gathered - kLateStamp; },
      .is_overlapped = true};
  const Job job =
      PretendJob(2).run(1, gather).run(1, {.is_overlapped = true}).run(1, of_other_stream).take_job();
  const Observations seen = observe(job);
  const std::span<const Kernel> kernels = seen.kernels_of(seen.timelines.front());
  REQUIRE(kernels.size() == 3);
  CHECK(kernels[0].end == kernels[2].arrival);
}
