// A collector that is driven by hand, so that times, seeds and overload are exact.
#pragma once

#include <ringside/ringside.h>

#include "plugin/capture/steps.h"
#include "plugin/collect/collector.h"
#include "tests/catch/catch.h"
#include "tests/catch/scratch.h"
#include "tests/catch/trace_reader.h"

using namespace ringside;

struct Rig {
  explicit Rig(const Environment& environment = {}) : scratch(environment) {
    collector.collect();
    collector.open_communicator({.id = 1, .hash = 7, .rank = 0, .ranks = 2, .nodes = 2, .abi = 7},
                                with_ancestors(settings.events));
  }

  Handle start_task(std::uint64_t seq) {
    return recorder.start_task(
        1, {.task = {.seq = seq, .count = 8, .function = Name::kAllReduce, .datatype = Name::kInt8}});
  }
  Handle start_op(Handle task) { return recorder.start_op(1, {task, 0, 1, 1, 0}, 0, record_flag::kSend); }

  void step(Handle op, int index, Ticks length) {
    StepSlot slot{};
    const Ticks now = read_ticks();
    slot.start.set(now - length);
    slot.index.set(index);
    recorder.publish_step(op, slot, now, now);
  }

  Trace finish_trace(const Collector::OutputPtr& output) {
    collector.collect();
    collector.finish(0);
    REQUIRE(output->wait_until_whole() == 0);
    return Trace(output->path());
  }

  Scratch scratch;
  Settings settings = read_settings();
  CapturePtr capture = make_capture(5);
  ThreadState& thread = *capture->attach_thread(1);
  Recorder recorder{*capture, thread};
  Collector collector{*capture, settings, /*seed=*/42, [](EventSet) {}};
};
