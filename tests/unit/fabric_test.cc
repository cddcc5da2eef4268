// What real libfabric cannot be made to do on cue: races, overload, and posts that are not a step's own.
#include <deque>
#include <random>

#include "plugin/fabric/ties.h"
#include "tests/unit/rig.h"

namespace {

struct FabricRig : Rig {
  Handle post(std::uint64_t context, std::uint64_t bytes, Ticks began = read_ticks(),
              FabricCall call = FabricCall::kSend) {
    const std::uint16_t overhead = fabric::carries_payload(context, call) ? 0 : bytes;
    const FabricRecord from{
        .context = context, .bytes = bytes, .domain = 1, .queue = 2, .call = call, .overhead = overhead};
    const Handle handle = recorder.post_on_fabric(began, 1, 0, [&](FabricRecord& record) { record = from; });
    if (thread.serves_nccl && overhead == 0) fabric::note_post({handle, context, bytes, 1, call});
    return handle;
  }
  void complete(std::uint64_t context, std::uint16_t error = 0) {
    recorder.complete_on_fabric(read_ticks(), fabric_flag::kSized | fabric_flag::kTransmitted,
                                [&](FabricRecord& record) {
                                  record = {.context = context, .domain = 1, .queue = 2, .error = error};
                                });
  }
  std::map<double, Slice> slices_by_bytes() {
    std::map<double, Slice> slices;
    for (const Slice& slice : finish_trace(output).all("fabric")) slices[slice.number("bytes")] = slice;
    return slices;
  }

  Collector::OutputPtr output = collector.start_trace({});
};

}  // namespace

TEST_CASE("a completion that is collected before its post still ends it, but not a later one") {
  FabricRig rig;
  const Ticks began = read_ticks();
  rig.complete(1);
  rig.complete(2);
  rig.complete(3, EIO);
  rig.collector.collect();
  rig.post(1, 10, began);
  rig.post(2, 20);
  const auto slices = rig.slices_by_bytes();
  CHECK_FALSE(slices.at(10).flag("unfinished"));
  CHECK(slices.at(20).flag("unfinished"));
  CHECK((slices.at(0).name == "error" && slices.at(0).flag("failed")));
}

TEST_CASE("a post whose completion was dropped does not take that of the next with its context") {
  FabricRig rig;
  rig.post(1, 10);
  while (rig.capture->losses.ring_full.get() == 0) rig.complete(9);
  rig.complete(1);
  rig.collector.collect();
  for (const std::uint64_t bytes : {20, 30}) {
    rig.post(1, bytes);
    rig.complete(1);
  }
  const auto slices = rig.slices_by_bytes();
  CHECK((slices.at(10).flag("end_unseen") && slices.at(10).duration == 0));
  CHECK((slices.at(20).flag("partial") && !slices.at(20).flag("unfinished")));
  CHECK_FALSE((slices.at(30).flag("partial") || slices.at(30).flag("unfinished")));
}

TEST_CASE("posts that never complete are bounded, and the oldest go first") {
  FabricRig rig;
  constexpr int kPosts = 33'000;
  for (int post = 1; post <= kPosts; ++post) rig.post(post, 1);
  rig.complete(1);
  rig.complete(kPosts);
  rig.collector.collect();
  ringside_counters counters{};
  rig.collector.read_counters(counters);
  CHECK(counters.fabric_operations == 1);
  rig.collector.finish(0);
  CHECK(rig.output->wait_until_whole() == 0);
}

TEST_CASE("posts are tied to a step only if they add up to its bytes") {
  FabricRig rig;
  const Handle op = rig.start_op(rig.start_task(0));
  for (const int index : {0, 1}) {
    const Handle step = start_step(*rig.capture, op, index);
    fabric::begin_step_posts(*rig.capture, rig.thread, step);
    rig.post(1, 60 + index);
    rig.post(2, 40 + index);
    rig.post(3, 0, read_ticks(), FabricCall::kRecv);
    fabric::tie_sends(*rig.capture, rig.thread, step, 100);
  }
  const auto slices = rig.slices_by_bytes();
  for (const auto& [bytes, slice] : slices) CHECK(slice.contains("step") == (bytes == 60 || bytes == 40));
  CHECK(slices.at(60).text("function") == "AllReduce");
}

// As aws-ofi-nccl's RDMA protocol does it: a call first retries the queue, and then posts its own write,
// which joins the queue if it is refused. Every step has the same size, so sizes cannot tell them apart.
TEST_CASE("under FI_EAGAIN no write is tied to another step, and control writes are no payload") {
  constexpr std::uint64_t kPayload = 4096, kControl = 64;
  constexpr int kSteps = 400;
  FabricRig rig;
  const Handle op = rig.start_op(rig.start_task(0));
  std::mt19937 random(17);
  const auto is_receive_step = [](int step) { return step % 3 == 0; };
  std::vector<int> steps_as_posted;
  std::deque<int> queue;
  const auto write = [&](int step) {
    const std::uint64_t context = 1000 + step, bytes = is_receive_step(step) ? kControl : kPayload;
    if (random() % 4 == 0) return fabric::note_refusal({0, context, bytes, 1, FabricCall::kWrite}), false;
    rig.post(context, bytes, read_ticks(), FabricCall::kWrite);
    steps_as_posted.push_back(step);
    return true;
  };
  for (int index = 0; index < kSteps; ++index) {
    const Handle step = start_step(*rig.capture, op, index);
    do {
      fabric::begin_step_posts(*rig.capture, rig.thread, step);
      while (!queue.empty() && write(queue.front())) queue.pop_front();
    } while (!queue.empty());
    if (!write(index)) queue.push_back(index);
    if (is_receive_step(index)) {
      fabric::tie_receive(*rig.capture, rig.thread, step);
    } else {
      fabric::tie_sends(*rig.capture, rig.thread, step, kPayload);
    }
  }
  for (const int step : steps_as_posted) rig.complete(1000 + step);

  std::vector<Slice> slices = rig.finish_trace(rig.output).all("fabric");
  REQUIRE(slices.size() == steps_as_posted.size());
  std::array<int, 2> tied{};
  for (std::size_t place = 0; place < slices.size(); ++place) {
    const int step = steps_as_posted[place];
    CHECK(slices[place].number("bytes") == (is_receive_step(step) ? 0 : kPayload));
    if (!slices[place].contains("step")) continue;
    CHECK(slices[place].number("step") == step);
    ++tied[is_receive_step(step)];
  }
  CHECK(tied[0] > kSteps / 4);
  CHECK(tied[1] > kSteps / 8);
}
