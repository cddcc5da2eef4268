// Which GPU stamps are believed.
#include <algorithm>
#include <atomic>
#include <thread>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

namespace {

// A collective with network work, whose kernel reports what `spoil` makes of the true stamps.
template <typename Spoil>
void run_with_stamps(Comm& comm, std::int64_t offset, Spoil spoil) {
  void* task = comm.enqueue();
  std::uint64_t start = gpu_now(offset);
  comm.transfer(task).run();
  comm.transfer(task, {.sends = false}).run();
  sleep_ms(2);
  std::uint64_t end = gpu_now(offset);
  spoil(start, end);
  comm.stop_kernel(comm.start_kernel(task, 0, start), end);
}

}  // namespace

TEST_CASE("too few kernels, none, or none announced, still end in a collective with an honest source",
          "[trap-17]") {
  Job job(6, kGpuTiming);
  Comm comm(job.plugin);
  job.start();
  const auto kernel_only = [&](void* task) {
    void* kernel = comm.start_kernel(task, 0, gpu_now());
    comm.stop_kernel(kernel, gpu_now());
  };
  comm.progress(comm.enqueue({.channels = 4}), 2);
  kernel_only(comm.enqueue({.channels = 4}));
  comm.enqueue();
  comm.transfer(comm.enqueue()).run();
  kernel_only(comm.enqueue({.channels = 0}));
  const std::vector<Slice> colls = job.stop().all("coll");
  REQUIRE(colls.size() == 5);
  for (const Slice& coll : colls) {
    const auto seq = static_cast<std::size_t>(coll.number("seq"));
    CHECK(coll.text("duration_source") == std::array{"proxy", "gpu", "enqueue_only", "proxy", "gpu"}.at(seq));
    CHECK(coll.flag("partial") == (seq == 1));
    CHECK_FALSE(coll.contains("unfinished"));
  }
}

TEST_CASE("zero, reversed, repeated and shifted stamps are flagged, on GPUs with different clocks",
          "[trap-18]") {
  Job job(7, {{"RINGSIDE_GPU_TIMING", "on"}, {"RINGSIDE_SAMPLE_WEIGHT", "1"}});
  Comm first(job.plugin, {.hash = 1}), second(job.plugin, {.hash = 2});
  job.start();
  constexpr std::uint64_t kSeconds = 3'000'000'000;
  using Stamp = std::uint64_t&;
  for (const auto& [comm, offset] : {std::pair{&first, 0L}, {&second, -86'400'000'000'000L}}) {
    std::pair<std::uint64_t, std::uint64_t> earlier;
    run_with_stamps(*comm, offset, [&](Stamp start, Stamp end) { earlier = {start, end}; });
    run_with_stamps(*comm, offset, [&](Stamp start, Stamp end) { std::tie(start, end) = earlier; });
    run_with_stamps(*comm, offset, [](Stamp start, Stamp end) { start = end = 0; });
    run_with_stamps(*comm, offset, [](Stamp start, Stamp end) { std::swap(start, end); });
    run_with_stamps(*comm, offset, [](Stamp start, Stamp end) { start -= kSeconds, end -= kSeconds; });
    run_with_stamps(*comm, offset, [](Stamp start, Stamp end) { start += kSeconds, end += kSeconds; });
    run_with_stamps(*comm, offset, [](Stamp, Stamp) {});
  }
  const Trace trace = job.stop();
  REQUIRE(trace.count("coll") == 14);
  for (const Slice& coll : trace.all("coll")) {
    const bool sound = coll.number("seq") == 0 || coll.number("seq") == 6;
    CAPTURE(coll.text("comm"), coll.text("seq"));
    CHECK(coll.flag("bad_gpu_stamps") == !sound);
    CHECK(coll.text("duration_source") == (sound ? "gpu" : "proxy"));
    if (sound) CHECK(coll.duration >= 2000);
  }
  CHECK(job.counters().bad_gpu_stamps == 10);
  CHECK(job.scratch.samples(RINGSIDE_KIND_KERNEL).size() == 4);
}

TEST_CASE("a kernel that claims to end before its data arrived is not believed") {
  Job job(6, kGpuTiming);
  Comm comm(job.plugin);
  job.start();
  void* task = comm.enqueue();
  Transfer receive = comm.transfer(task, {.sends = false});
  comm.transfer(task).run();
  void* kernel = comm.start_kernel(task, 0, gpu_now());
  comm.stop_kernel(kernel, gpu_now());
  sleep_ms(5);
  receive.run();
  const Slice coll = job.stop().only("coll");
  CHECK(coll.flag("bad_gpu_stamps"));
  CHECK(coll.duration >= 4900);
}

TEST_CASE("after a Broadcast, channel 0's stamps are believed though another channel runs for longer") {
  const int late_channel = GENERATE(0, 1);
  Job job(7, kGpuTiming);
  Comm comm(job.plugin);
  comm.all_reduce();
  job.start();
  comm.call({.function = "Broadcast"});
  void* task = comm.enqueue({.channels = 2});
  const std::uint64_t start = gpu_now();
  Transfer late = comm.transfer(task, {.sends = false, .channel = late_channel});
  comm.transfer(task, {.sends = false, .channel = 1 - late_channel}).run();
  const std::uint64_t end = gpu_now();
  void* reporter = comm.enqueue({.channels = 2});
  comm.stop_kernel(comm.start_kernel(reporter, 0, start), end);
  sleep_ms(5);
  late.run();
  const std::vector<Slice> colls = job.dump().all("coll");
  const Slice& coll = *std::ranges::find_if(colls, [](const Slice& one) { return one.number("seq") == 1; });
  CHECK(coll.text("duration_source") == (late_channel == 0 ? "proxy" : "gpu"));
  CHECK(coll.duration >= 4900);
}

TEST_CASE("the reason for which a process's stamps go off replaces that of a communicator") {
  Job job;
  Comm comm(job.plugin);
  comm.all_reduce();
  comm.progress(comm.enqueue({.seq = 5}));
  const auto has_state = [&](const char* state) {
    return eventually([&] { return job.dump().metadata.text("communicators/0/gpu_timing_state") == state; });
  };
  CHECK(has_state("lost_count"));
  comm.call({.captured = true});
  CHECK(has_state("cuda_graphs"));
}

TEST_CASE("a task does not get the stamps that come with it after work that shifts them on that version") {
  const int version = GENERATE(6, 7);
  const std::string cause = GENERATE("send to self", "broadcast", "mask off");
  CAPTURE(version, cause);
  Job job(version, kGpuTiming);
  Comm comm(job.plugin);
  comm.all_reduce();
  if (cause == "send to self")
    comm.enqueue_group({{.function = "Send", .peer = 0}, {.function = "Recv", .peer = 0}});
  if (cause == "broadcast") comm.call({.function = "Broadcast"});
  job.start();
  comm.progress(comm.enqueue({.seq = cause == "mask off" ? 5 : 1}));
  const Trace trace = job.stop();
  const bool shifts = (version == 6) == (cause == "send to self");
  CHECK(trace.only("coll").text("duration_source") == (shifts ? "proxy" : "gpu"));
  CHECK(trace.has_note("lost step") == (shifts && cause == "mask off"));
}

TEST_CASE("a collective waits for a GPU that is far behind its host") {
  Job job(7, {{"RINGSIDE_GPU_TIMING", "on"}, {"RINGSIDE_EVENTS", "coll"}});
  Comm comm(job.plugin, {.nodes = 1});
  comm.all_reduce();
  job.start();
  void* task = comm.enqueue();
  sleep_ms(1200);
  comm.progress(task);
  CHECK(job.stop().only("coll").text("duration_source") == "gpu");
}

TEST_CASE("a capture turns stamps off for good, but not while a send waits for its receive") {
  Job job;
  Comm comm(job.plugin);
  const auto is_on = [&] { return (job.plugin.mask & kKernelCh) != 0; };
  void* queued = comm.enqueue();
  void* group = comm.start(comm.describe(kGroupApi).at(24, false).at(28, 1));
  job.plugin.stop(comm.start(call_descriptor(7, {.function = "Send", .peer = 1}, group)));
  std::thread([&] { comm.call({.captured = true}); }).join();
  CHECK(is_on());
  job.plugin.stop(group);
  CHECK_FALSE(is_on());

  comm.transfer(queued).run();
  void* kernel = comm.start_kernel(queued, 0, gpu_now());
  comm.stop_kernel(kernel, gpu_now());
  CHECK(job.dump().all("coll").front().text("duration_source") == "gpu");
  comm.finalize();
  const Comm later(job.plugin, {.hash = 2});
  job.start("kernel_phase");
  CHECK_FALSE(is_on());
  CHECK(job.stop().has_note("cannot turn kernel events on"));
}

TEST_CASE("stamps go off once NCCL waits for many that will never come") {
  Job job;
  Comm comm(job.plugin, {.nodes = 1});
  // Every second slot of the ring is a Broadcast's, and is never written.
  std::vector<void*> tasks;
  std::vector<std::uint64_t> stamps;
  for (std::size_t step = 0; step < 600 && (job.plugin.mask & kKernelCh); ++step) {
    comm.call({.function = "Broadcast"});
    tasks.push_back(comm.enqueue());
    stamps.insert(stamps.end(), {0, gpu_now()});
    if (step % 2 == 1) {
      const std::uint64_t stamp = stamps[step + (stamps.size() - 1 - step) / 64 * 64];
      comm.stop_kernel(comm.start_kernel(tasks.back(), 0, stamp), stamp);
    }
    job.pace(static_cast<int>(step), 10);
  }
  CHECK((job.plugin.mask & kKernelCh) == 0);
  CHECK(tasks.size() > 128);
}

TEST_CASE("stamps that were read a whole ring late are not used") {
  Job job(7, {{"RINGSIDE_EVENTS", "coll"}});
  Comm comm(job.plugin, {.nodes = 1});
  job.start();
  std::vector<std::pair<void*, std::uint64_t>> tasks;
  for (int index = 0; index < 66; ++index) {
    void* task = comm.enqueue();
    tasks.emplace_back(task, gpu_now());
    if (index == 63) sleep_ms(2);
  }
  for (std::size_t index = 0; index < 4; ++index) {
    const std::uint64_t stamp = tasks[index < 2 ? index + 64 : index].second;
    comm.stop_kernel(comm.start_kernel(tasks[index].first, 0, stamp), stamp);
  }
  for (const Slice& coll : job.stop(1).all("coll"))
    if (coll.number("seq") < 4) CHECK(coll.flag("bad_gpu_stamps") == (coll.number("seq") < 2));
}

TEST_CASE("two threads that launch by turns keep their communicator's order") {
  Job job;
  Comm comm(job.plugin, {.nodes = 1});
  job.start();
  std::atomic<int> turn = 0;
  const auto launch_by_turns = [&](int first) {
    for (int own = first; own < 200; own += 2) {
      while (turn != own) std::this_thread::yield();
      comm.all_reduce();
      ++turn;
    }
  };
  std::thread autograd(launch_by_turns, 1);
  launch_by_turns(0);
  autograd.join();
  CHECK_FALSE(job.stop().has_note("lost step"));
}

TEST_CASE("a GPU that does not begin shows as such while the stamps are shifted") {
  Job job;
  Comm comm(job.plugin, {.nodes = 1});
  comm.call({.function = "Broadcast"});
  comm.enqueue();
  comm.enqueue();  // whose report would be of the first
  CHECK(eventually([&] {
    return std::ranges::count_if(job.dump().all("coll"),
                                 [](const Slice& coll) { return coll.flag("unfinished"); }) == 2;
  }));
}
