// CUDA graphs: one call at capture, then the task alone on every replay.
#include <cmath>
#include <set>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

namespace {

constexpr Task kCaptured{.seq = 0, .captured = true};

void* capture(const Comm& comm) { return comm.plugin.version >= 5 ? comm.call(kCaptured) : nullptr; }

}  // namespace

TEST_CASE("replays with one ancient parent and one number are sampled alike on every rank", "[trap-20]") {
  Job job(GENERATE(4, 7));
  Comm left(job.plugin, {.rank = 0}), right(job.plugin, {.rank = 1});
  void *left_call = capture(left), *right_call = capture(right);
  constexpr int kReplays = 100'000 / kSlowdown;
  for (int i = 0; i < kReplays; ++i) {
    left.launch({kCaptured}, {left_call});
    right.launch({kCaptured}, {right_call});
    job.pace(i);
  }
  left.finalize();
  right.finalize();
  CHECK(job.counters().collectives == 2 * kReplays);
  std::array<std::set<std::uint32_t>, 2> kept;
  for (const ringside_sample& sample : job.scratch.samples(RINGSIDE_KIND_COLL))
    kept.at(sample.rank).insert(sample.replay);
  CHECK(kept[0] == kept[1]);
  CHECK(kept[0].size() * 100 == Approx(kReplays).margin(45 * std::sqrt(kReplays)));
}

TEST_CASE("a trace says what a graph's frozen mask hides, and the graph goes on after it", "[trap-21]") {
  Job job;
  Comm comm(job.plugin);
  void* call = capture(comm);
  job.start("net");
  comm.progress(comm.launch({kCaptured}, {call}).front());
  const Trace trace = job.stop();
  CHECK(trace.only("coll").flag("graph"));
  CHECK(trace.has_note("when it was captured"));

  CHECK(comm.start(comm.describe(kNetPlugin)) == nullptr);
  comm.progress(comm.launch({kCaptured}, {call}).front());
  comm.finalize();
  CHECK(job.counters().collectives == 2);
}

TEST_CASE("the handles that NCCL's numbering depends on are never null, whatever is sampled", "[trap-22]") {
  Job job(GENERATE(3, 7), {{"RINGSIDE_SAMPLE_WEIGHT", GENERATE("0", "1000")}});
  const Comm comm(job.plugin);
  RINGSIDE(job.plugin, leave_out_begin)();
  int nulls = 0;
  for (int i = 0; i < 2000; ++i) {
    nulls += comm.start(comm.describe(kGroup)) == nullptr;
    if (job.plugin.version >= 5) nulls += capture(comm) == nullptr;
  }
  CHECK(nulls == 0);
}

TEST_CASE("a send and its receive are sampled together") {
  Job job(7, {{"RINGSIDE_SAMPLE_WEIGHT", "10"}});
  Comm sender(job.plugin, {.rank = 0}), receiver(job.plugin, {.rank = 1});
  for (int i = 0; i < 2000; ++i) {
    sender.enqueue({.function = "Send", .peer = 1});
    receiver.enqueue({.function = "Recv", .peer = 0});
  }
  sender.finalize();
  receiver.finalize();
  std::array<std::set<std::uint64_t>, 2> kept;
  for (const ringside_sample& sample : job.scratch.samples(RINGSIDE_KIND_P2P))
    kept.at(sample.rank).insert(sample.seq);
  CHECK(kept[0] == kept[1]);
  CHECK(kept[0].size() == Approx(200).epsilon(0.3));
}
