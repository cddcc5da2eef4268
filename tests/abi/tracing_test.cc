// Starting and stopping, and the rest of the C API.
#include <fstream>
#include <thread>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;
namespace fs = std::filesystem;

TEST_CASE("traces start and stop repeatedly, from any thread, before NCCL loads and after it has gone") {
  Job job;
  CHECK(RINGSIDE(job.plugin, trace_stop)(nullptr) == -EALREADY);
  std::thread([&] { job.start(); }).join();
  CHECK(RINGSIDE(job.plugin, trace_start)(nullptr) == -EBUSY);
  Comm comm(job.plugin);
  for (std::size_t round = 1; round <= 5; ++round) {
    for (std::size_t i = 0; i < round; ++i) comm.all_reduce();
    if (round == 5) comm.finalize();
    CHECK(job.stop().count("coll") == round);
    if (round == 5) break;
    comm.all_reduce();
    job.start();
  }
  CHECK(RINGSIDE(job.plugin, trace_stop)(nullptr) == -EALREADY);
  CHECK(job.scratch.outputs().size() == 5);
}

TEST_CASE("an operation belongs to the trace that it began in, and is followed to its end") {
  Job job(GENERATE(3, 7));
  Comm comm(job.plugin);
  void* before = comm.enqueue();
  job.start();
  comm.progress(before);
  Transfer inside = comm.transfer(comm.enqueue());
  std::atomic<bool> stopping = false;
  std::thread proxy([&] {
    while (!stopping) sleep_ms(1);
    sleep_ms(400);
    inside.run();
    comm.all_reduce();
  });
  stopping = true;
  const Trace trace = job.stop(60'000);
  proxy.join();
  CHECK(trace.only("coll").number("seq") == 1);
  CHECK(trace.only("coll").duration >= 399'000);
  CHECK_FALSE(trace.only("proxy_step").contains("unfinished"));
}

TEST_CASE("what outlasts the stop's timeout is unfinished, and does not leak into the next trace") {
  Job job;
  Comm comm(job.plugin);
  job.start();
  void* childless = comm.enqueue();
  CHECK(job.stop().only("coll").text("duration_source") == "enqueue_only");
  job.start();
  Transfer stuck = comm.transfer(comm.enqueue(), {.sends = false, .steps = 2});
  stuck.post(0);
  RINGSIDE(job.plugin, range_push)("across");
  const Trace first = job.stop(50);
  CHECK(first.only("coll").flag("unfinished"));
  CHECK(first.only("coll").duration >= 49'000);
  CHECK(first.only("proxy_step").text("waiting_for") == "wire");
  CHECK(first.only("range").flag("unfinished"));

  job.start();
  stuck.run();
  comm.progress(childless);
  RINGSIDE(job.plugin, range_pop)();
  CHECK(job.stop().slices.empty());
}

TEST_CASE("a trace goes where it is told, under a temporary name until whole, and overwrites nothing") {
  Job job;
  const fs::path wanted = job.scratch.path / "out/my run.json";
  const ringside_trace_options options{.size = sizeof options, .path = wanted.c_str()};
  REQUIRE(RINGSIDE(job.plugin, trace_start)(&options) == 0);
  CHECK(job.scratch.outputs() == std::vector<fs::path>{wanted.string() + ".partial"});
  std::ofstream(wanted) << "mine";
  job.stop();
  REQUIRE(RINGSIDE(job.plugin, trace_start)(&options) == 0);
  job.stop();
  const fs::path out = wanted.parent_path();
  CHECK(job.scratch.outputs() == std::vector{out / "my run-1.json", out / "my run-2.json", wanted});
  CHECK(fs::file_size(wanted) == 4);
}

TEST_CASE("a trace with a duration ends by itself, and a later stop gives its result") {
  Job job;
  Comm comm(job.plugin);
  const ringside_trace_options options{.size = sizeof options, .duration_ms = 500};
  REQUIRE(RINGSIDE(job.plugin, trace_start)(&options) == 0);
  comm.all_reduce();
  CHECK(eventually([&] { return job.scratch.outputs().at(0).extension() == ".json"; }));
  comm.all_reduce();
  const Trace trace = job.stop();
  CHECK(trace.count("coll") == 1);
  CHECK(trace.metadata.text("reason") == "duration");
}

TEST_CASE("a trace ends cleanly at its size limit") {
  const std::uintmax_t limit = GENERATE(64 << 10, 1 << 20);
  Job job(7, {{"RINGSIDE_TRACE_MAX_SIZE", std::to_string(limit / 1024) + " KiB"}});
  Comm comm(job.plugin);
  job.start();
  CHECK(eventually([&] {
    for (int i = 0; i < 10; ++i) comm.all_reduce(2, 4);
    return job.scratch.outputs().at(0).extension() == ".json";
  }));
  const Trace trace = job.stop();
  CHECK(trace.metadata.text("reason") == "size_limit");
  CHECK(trace.count("proxy_step") > 0);
  CHECK(trace.metadata.number("dropped_by_cause/output") == job.counters().trace_dropped_events);
  CHECK(fs::file_size(job.scratch.outputs().at(0)) <= limit);
  CHECK(fs::file_size(job.scratch.outputs().at(0)) > limit / 2);
}

TEST_CASE("a trace can ask for more kinds than are always recorded, which stay out of the samples") {
  Job job(7, {{"RINGSIDE_EVENTS", "coll"}, {"RINGSIDE_SAMPLE_WEIGHT", "1"}, {"RINGSIDE_GPU_TIMING", "off"}});
  Comm comm(job.plugin);
  job.start(" Proxy_Step, API ");
  comm.all_reduce();
  const Trace trace = job.stop();
  CHECK(trace.count("proxy_step") == 4);
  CHECK(trace.count("api") == 2);
  CHECK((job.plugin.mask & kProxyStep) == 0);
  CHECK(job.scratch.map().new_samples().samples.size() == 1);
  CHECK(job.scratch.samples(RINGSIDE_KIND_COLL).at(0).duration_source == RINGSIDE_SOURCE_ENQUEUE_ONLY);
}

TEST_CASE("options are taken by their size, and bad ones are refused") {
  Job job;
  const auto start = RINGSIDE(job.plugin, trace_start);
  struct {
    ringside_trace_options known{.size = sizeof(ringside_trace_options) + 8};
    std::uint64_t future = 1;
  } newer;
  CHECK(start(&newer.known) == -E2BIG);
  newer.future = 0;
  CHECK(start(&newer.known) == 0);
  job.stop();

  ringside_trace_options options{.size = 0, .events = "colls"};
  CHECK(start(&options) == -EINVAL);
  options.size = sizeof options;
  CHECK(start(&options) == -EINVAL);
  options.size = offsetof(ringside_trace_options, events);
  CHECK(start(&options) == 0);
  job.stop();

  ringside_counters older{.size = offsetof(ringside_counters, p2p), .collectives = 9, .p2p = 9};
  CHECK(RINGSIDE(job.plugin, counters_read)(&older) == 0);
  CHECK((older.collectives == 0 && older.p2p == 9));
  CHECK(RINGSIDE(job.plugin, counters_read)(nullptr) == -EINVAL);
}

TEST_CASE("ranges nest, marks keep their text, and steps label the operations called in them") {
  Job job;
  Comm comm(job.plugin);
  const auto push = RINGSIDE(job.plugin, range_push);
  const auto pop = RINGSIDE(job.plugin, range_pop);
  const std::string longest(RINGSIDE_MAX_NAME_BYTES, '\x01');
  job.start();
  CHECK(RINGSIDE(job.plugin, step_set)(41) == 0);
  CHECK(push("outer \"q\" \\ \n é") == 0);
  CHECK(push(longest.c_str()) == 0);
  CHECK(RINGSIDE(job.plugin, mark)("bad \xff byte") == 0);
  CHECK(pop() == 0);
  CHECK(RINGSIDE(job.plugin, step)() == 0);
  comm.all_reduce();
  CHECK(pop() == 0);
  const Trace trace = job.stop();
  const Slice outer = trace.only("range", "outer \"q\" \\ \n é"), inner = trace.only("range", longest);
  CHECK((outer.start < inner.start && inner.end() < outer.end() && outer.tid == gettid()));
  CHECK(trace.only("mark").name == "bad \xef\xbf\xbd byte");
  CHECK(trace.only("coll").number("training_step") == 42);
  CHECK_FALSE(trace.only("training_step", "step 41").contains("unfinished"));

  CHECK(pop() == -EINVAL);
  CHECK(push(nullptr) == -EINVAL);
  CHECK(push((longest + "x").c_str()) == -ENAMETOOLONG);
  for (int depth = 0; depth < RINGSIDE_MAX_RANGE_DEPTH; ++depth) push("deep");
  CHECK(push("deeper") == -EOVERFLOW);
}

TEST_CASE("the leave-out scope hides the calling thread's operations from the trace alone") {
  Job job(GENERATE(4, 7), kSampleAll);
  Comm comm(job.plugin);
  job.start("all");
  RINGSIDE(job.plugin, leave_out_begin)();
  RINGSIDE(job.plugin, leave_out_begin)();
  RINGSIDE(job.plugin, leave_out_end)();
  void* hidden = comm.enqueue();
  void* call = job.plugin.version >= 5 ? comm.call({}) : nullptr;
  std::thread([&] {
    comm.progress(hidden);
    if (call) comm.progress(comm.launch({{}}, {call}).front());  // a non-blocking communicator's launch
    comm.progress(comm.enqueue({.function = "Reduce"}));
  }).join();
  CHECK(RINGSIDE(job.plugin, leave_out_end)() == 0);
  CHECK(RINGSIDE(job.plugin, leave_out_end)() == -EINVAL);
  comm.finalize();
  const Trace trace = job.stop();
  CHECK(trace.only("coll").name == "Reduce");
  CHECK(trace.count("proxy_step") == 4);
  CHECK(job.scratch.samples(RINGSIDE_KIND_COLL).size() == (call ? 3 : 2));
}
