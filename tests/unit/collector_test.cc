#include <thread>

#include "tests/unit/rig.h"

namespace {

using Choice = std::tuple<std::uint64_t, std::uint32_t, std::uint32_t>;

std::vector<Choice> sampled(bool tracing) {
  Rig rig(Environment{{"RINGSIDE_SAMPLE_WEIGHT", "20"}});
  const Collector::OutputPtr output =
      tracing ? rig.collector.start_trace({.events = events::kGroup}) : nullptr;
  rig.capture->wanted.set(tracing ? events::kGroup : 0);
  // One operation, which stays open: its own duration would differ from run to run.
  const Handle op = rig.start_op(rig.start_task(0));
  for (int i = 1; i <= 3000; ++i) {
    rig.recorder.stop(rig.recorder.start_plan(1));
    rig.start_task(i);
    rig.step(op, i, i % 500 == 0 ? 500'000'000 : 100'000);
  }
  if (output) {
    CHECK(rig.finish_trace(output).count("group") == 3000);
  } else {
    rig.collector.collect();
    rig.collector.finish(0);
  }
  std::vector<Choice> choices;
  for (const int kind : {RINGSIDE_KIND_COLL, RINGSIDE_KIND_PROXY_STEP})
    for (const ringside_sample& sample : rig.scratch.samples(kind))
      choices.emplace_back(sample.seq, sample.step, sample.weight);
  std::ranges::sort(choices);
  return choices;
}

}  // namespace

TEST_CASE("a trace changes nothing that is sampled") {
  const std::vector<Choice> quiet = sampled(false);
  CHECK(quiet.size() > 200);
  CHECK(std::ranges::count_if(quiet, [](const Choice& choice) { return std::get<2>(choice) == 1; }) == 6);
  CHECK(sampled(true) == quiet);
}

TEST_CASE("full rings drop steps first, count each one, and work again once drained") {
  Rig rig;
  constexpr int kOffered = 300'000;
  const Handle op = rig.start_op(rig.start_task(0));
  for (int i = 0; i < kOffered; ++i) rig.step(op, i, 1000);
  rig.recorder.stop_op(op, false);
  rig.collector.collect();
  const Handle next = rig.start_op(rig.start_task(1));
  rig.step(next, 0, 1000);
  rig.recorder.stop_op(next, false);
  rig.collector.collect();
  rig.collector.finish(0);

  ringside_counters counters{};
  rig.collector.read_counters(counters);
  CHECK(counters.dropped_events > 0);
  CHECK(counters.proxy_steps + counters.dropped_events == kOffered + 1);
  CHECK((counters.collectives == 2 && counters.proxy_ops == 2));
  CHECK(rig.scratch.map().losses().ring_full == counters.dropped_events);
}

TEST_CASE("a collective that lost an operation is marked as partial, and the trace counts the loss") {
  Rig rig;
  const Collector::OutputPtr output = rig.collector.start_trace({});
  const Handle task = rig.start_task(0);
  rig.recorder.stop_op(rig.start_op(task), false);
  while (rig.capture->free_slots.take() != kNoIndex) continue;
  while (rig.capture->free_tickets.take() != kNoIndex) continue;
  const Handle last = rig.start_op(task);
  rig.start_op(task);
  rig.recorder.stop_op(last, false);
  const Trace trace = rig.finish_trace(output);
  CHECK(trace.metadata.number("dropped_events") == 1);
  CHECK(trace.only("coll").flag("partial"));
  CHECK_FALSE(trace.only("coll").contains("algbw_gbs"));
}

TEST_CASE("the drain gives a parent before its child, whichever thread has the lower number") {
  const CapturePtr capture = make_capture(5);
  Recorder proxy(*capture, *capture->attach_thread(1)), host(*capture, *capture->attach_thread(2));
  constexpr std::uint64_t kRounds = 20'000;
  std::atomic<Handle> handed_over = 0;
  std::thread host_thread([&] {
    for (std::uint64_t seq = 0; seq < kRounds; ++seq) {
      const Handle task = host.start_task(1, {.task = {.seq = seq}});
      while (handed_over != 0) std::this_thread::yield();
      handed_over = task;
    }
  });
  std::thread proxy_thread([&] {
    for (std::uint64_t done = 0; done < kRounds; std::this_thread::yield())
      if (const Handle task = handed_over.exchange(0)) proxy.start_kernel(1, task, 0, ++done, 0);
  });
  Drain drain(*capture);
  std::uint64_t tasks = 0, children = 0, orphans = 0;
  while (children < kRounds) {
    const auto on_record = [&](const Record& record) {
      record.type == RecordType::kTask ? ++tasks : orphans += ++children > tasks;
    };
    drain.run(1'000'000, on_record, [](Ticks) {});
    std::this_thread::yield();
  }
  host_thread.join();
  proxy_thread.join();
  CHECK(orphans == 0);
}

TEST_CASE("a trace learns a communicator's hash even after its first slice") {
  Rig rig;
  rig.collector.open_communicator({.id = 2, .abi = 3}, events::kColl);
  const Collector::OutputPtr output = rig.collector.start_trace({.events = events::kGroup});
  rig.capture->wanted.set(events::kGroup);
  rig.recorder.stop(rig.recorder.start_plan(2));
  rig.collector.collect();
  rig.recorder.identify(2, {.hash = 0xab, .rank = 1});
  rig.recorder.start_task(2, {.task = {.function = Name::kAllReduce}});
  CHECK(rig.finish_trace(output).only("coll").text("comm") == "0x00000000000000ab");
}
