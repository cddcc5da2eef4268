// Handles that are stale, foreign, null or never given back.
#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

TEST_CASE("the handle is always written, for unknown and unrequested types too", "[trap-7]") {
  const int version = GENERATE(range(1, 8));
  Job job(version, kNoGpuTiming);
  const Comm comm(job.plugin);
  for (const std::uint64_t type :
       {0UL, 3UL, 0x20UL, 0x40UL, 0x80UL, 0xffUL, 0x800UL, 0x2000UL, 0x4000UL, 1UL << 40}) {
    CAPTURE(version, type);
    CHECK(comm.start(comm.describe(type)) == nullptr);
  }
  // RCCL's ProxyDiag, whose body is not a KernelPhase's.
  if (version < 7) CHECK(comm.start(comm.describe(kKernelPhase)) == nullptr);
}

TEST_CASE("null arguments, contexts and handles, and unknown states, are harmless", "[trap-8]") {
  Job job(GENERATE(2, 7), kGpuTiming);
  Comm comm(job.plugin);
  job.start("all");
  void* task = comm.enqueue();
  Transfer send = comm.transfer(task);
  void* kernel = comm.start_kernel(task, 0, gpu_now());
  for (void* handle : {send.post(0), send.handle, task, kernel, comm.context, static_cast<void*>(nullptr)})
    for (int state = -2; state < 70; ++state) job.plugin.state(handle, state);
  job.plugin.stop(nullptr);
  job.plugin.finalize(nullptr);
  job.plugin.stop(job.plugin.start(nullptr, comm.describe(kGroup)));
  send.done(0);
  send.stop();
  comm.stop_kernel(kernel, gpu_now());
  comm.finalize();
  const Trace trace = job.stop();
  CHECK(trace.only("proxy_step").number("bytes") == 0);
  CHECK_FALSE(trace.only("coll").contains("unfinished"));
}

TEST_CASE("the last call's handle can be stopped a million times, also after finalize", "[trap-10]") {
  Job job;
  Comm comm(job.plugin);
  job.start("api");
  void* call = comm.call({});
  comm.progress(comm.launch({{}}, {call}).front());
  job.plugin.mask = 0;
  for (int i = 0; i < 1'000'000; ++i) {
    if (i == 500'000) comm.finalize();
    job.plugin.stop(call);
  }
  const Trace trace = job.stop();
  CHECK(trace.count("coll") == 1);
  CHECK(trace.only("api", "ncclAllReduce").end() <= trace.only("coll").start);
  CHECK(trace.metadata.number("dropped_events") == 0);
}

TEST_CASE("a stamp and a stop for a kernel that ended long ago change nothing", "[trap-11]") {
  Job job(5, kGpuTiming);
  Comm comm(job.plugin);
  job.start();
  void* first = comm.enqueue();
  const std::uint64_t stamp = gpu_now();
  void* old = comm.start_kernel(first, 0, stamp);
  sleep_ms(1);
  comm.stop_kernel(old, stamp + 5000);
  comm.transfer(comm.enqueue()).run();
  comm.stop_kernel(old, gpu_now());
  const Trace trace = job.stop();
  CHECK(trace.only("kernel").duration == Approx(5));
  CHECK(trace.all("coll").at(0).duration == Approx(5));
  CHECK(trace.all("coll").at(1).text("duration_source") == "proxy");
}

TEST_CASE("declined receives are one step, and operations left open do not use up memory", "[trap-12]") {
  Job job;
  Comm comm(job.plugin);
  job.start();
  Transfer receive = comm.transfer(comm.enqueue(), {.sends = false});
  for (int i = 0; i < 10'000; ++i) comm.start(step_descriptor(7, receive.handle, 0, 0));
  receive.run();
  const Trace declined = job.stop();
  CHECK(declined.count("proxy_step") == 1);
  CHECK(declined.metadata.number("dropped_events") == 0);

  const double before = resident_mib();
  for (int i = 0; i < 200'000 / kSlowdown; ++i) {  // over 100 MiB, were they all kept
    comm.transfer(comm.enqueue(), {.queued = true});
    job.pace(i);
  }
  if (kSlowdown == 1) CHECK(resident_mib() - before < 48);  // a sanitizer keeps what is freed
  // The slots come back, so the leak does not blind us for good.
  CHECK(eventually([&] {
    comm.all_reduce();
    return job.counters().proxy_steps > 1;
  }));
}

TEST_CASE("a wait for credit that repeats on every poll counts from the first", "[trap-13]") {
  Job job(GENERATE(3, 7));
  Comm comm(job.plugin);
  job.start();
  Transfer send = comm.transfer(comm.enqueue());
  send.post(0);
  send.ready(0);
  sleep_ms(20);
  for (int i = 0; i < 400'000; ++i) send.ready(0);  // more than the rings could hold
  send.pass_on(0);
  send.done(0);
  send.stop();
  const Trace trace = job.stop();
  CHECK(trace.only("wait", "peer's credit").duration >= 19'900);
  CHECK(trace.metadata.number("dropped_events") == 0);
}

TEST_CASE("another process's proxy operations are kept apart from ours, whatever they look like",
          "[trap-14]") {
  Job job(GENERATE(1, 7));
  Comm comm(job.plugin);
  job.start();
  void* ours = comm.enqueue();
  void* unmapped = reinterpret_cast<void*>(0x7f0012345000);
  Transfer(job.plugin, unmapped, unmapped, {.rank = 6, .pid = 1}).run();
  Transfer(job.plugin, comm.context, ours, {.rank = 6, .pid = 1}).run();
  Transfer(job.plugin, unmapped, unmapped, {.rank = 6}).run();  // an equal pid from another namespace
  void* batched = comm.enqueue();
  Transfer(job.plugin, unmapped, batched, {}).run();  // NCCL 2.23: ours, with the batch's context
  comm.finalize();
  const Trace trace = job.stop();

  const std::vector<Slice> ops = trace.all("proxy_op"), colls = trace.all("coll");
  REQUIRE(ops.size() == 4);
  CHECK(trace.sum("proxy_step", "bytes") == 4 * kStepBytes);
  CHECK((ops[0].flag("foreign") && ops[1].flag("foreign")));
  for (int i = 0; i < 3; ++i) CHECK_FALSE(ops[i].contains("task"));
  CHECK(colls.at(0).text("duration_source") == "enqueue_only");
  CHECK(ops[3].text("task") == colls.at(1).text("task"));
}

TEST_CASE("children with no parent are not credited to any collective, and lost steps are counted",
          "[trap-23]") {
  Job job(7, kSampleAll);
  Comm comm(job.plugin);
  comm.transfer(nullptr).run();
  CHECK(comm.start(step_descriptor(7, nullptr, 0, 0)) == nullptr);
  comm.finalize();
  CHECK(job.scratch.samples(RINGSIDE_KIND_COLL).empty());
  REQUIRE(job.scratch.samples(RINGSIDE_KIND_PROXY_STEP).size() == 1);
  CHECK(job.scratch.samples(RINGSIDE_KIND_PROXY_OP).at(0).function == 0);
  CHECK(job.scratch.map().losses().no_parent == 1);
}

TEST_CASE("a spinning proxy records nothing, and its long sleep holds up no trace", "[trap-27]") {
  Job job(3, {{"RINGSIDE_EVENTS", "proxy_ctrl"}});
  const Comm comm(job.plugin);
  const auto fall_asleep = [&] {
    void* ctrl = comm.start(comm.describe(kProxyCtrl));
    job.plugin.state(ctrl, kSleep, 0);
    return ctrl;
  };
  void* before = fall_asleep();
  job.start();
  job.plugin.stop(before);
  for (int i = 0; i < 760'000; ++i) job.plugin.stop(comm.start(comm.describe(kProxyCtrl)));
  void* during = fall_asleep();
  const Trace first = job.stop(3'600'000);
  CHECK(first.only("proxy_ctrl", "Sleep").flag("unfinished"));
  CHECK(first.metadata.number("dropped_events") == 0);
  job.start();
  job.plugin.stop(during);
  CHECK(job.stop().slices.empty());
}
