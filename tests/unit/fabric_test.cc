// What real libfabric cannot be made to do on cue: races, overload, and posts that are not a step's own.
#include "plugin/fabric/ties.h"
#include "tests/unit/rig.h"

namespace {

struct FabricRig : Rig {
  Handle post(std::uint64_t context, std::uint64_t bytes, Ticks began = read_ticks(),
              FabricCall call = FabricCall::kSend) {
    const FabricRecord from{.context = context, .bytes = bytes, .domain = 1, .queue = 2, .call = call};
    const Handle handle = recorder.post_on_fabric(began, 1, 0, [&](FabricRecord& record) { record = from; });
    if (thread.posting_step != 0) fabric::note_post_in_step(thread, {handle, context, bytes, 1, call});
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
  rig.collector.finish();
  CHECK(rig.output->wait_until_whole() == 0);
}

TEST_CASE("posts are tied to a step only if they add up to its bytes") {
  FabricRig rig;
  const Handle op = rig.start_op(rig.start_task(0));
  for (const int index : {0, 1}) {
    const Handle step = start_step(*rig.capture, op, index);
    fabric::begin_step_posts(rig.thread, step);
    rig.post(1, 60 + index);
    rig.post(2, 40 + index);
    rig.post(3, 0, read_ticks(), FabricCall::kRecv);
    fabric::tie_sends(*rig.capture, rig.thread, step, 100);
  }
  const auto slices = rig.slices_by_bytes();
  for (const auto& [bytes, slice] : slices) CHECK(slice.contains("step") == (bytes == 60 || bytes == 40));
  CHECK(slices.at(60).text("function") == "AllReduce");
}
