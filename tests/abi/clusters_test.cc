// What real clusters do to NCCL's callbacks.
#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

namespace {

constexpr CommSpec kOneOfTwoHosts{.rank = 0, .ranks = 4, .nodes = 2};

std::vector<void*> enqueue_all_to_all(Comm& comm) {
  std::vector<Task> tasks;
  for (int peer = 1; peer < comm.spec.ranks; ++peer)
    for (const char* function : {"Send", "Recv"}) tasks.push_back({.function = function, .peer = peer});
  return comm.enqueue_group(tasks);
}

void exchange_with(const Comm& comm, const std::vector<void*>& tasks, int peer) {
  const auto send = 2 * static_cast<std::size_t>(peer - 1);
  comm.transfer(tasks.at(send), {.peer = peer}).run();
  comm.transfer(tasks.at(send + 1), {.sends = false, .peer = peer}).run();
}

}  // namespace

TEST_CASE("a sibling's send counts for its own rank and collective, in traces and samples") {
  Job job(GENERATE(4, 7), kSampleAll);
  const Comm other(job.plugin, {.hash = 0x0dd});
  Comm carrier(job.plugin, kOneOfTwoHosts), sibling(job.plugin, {.rank = 1, .ranks = 4, .nodes = 2});
  job.start();
  carrier.enqueue({.function = "AllGather", .seq = 70'000});
  void* task = sibling.enqueue({.function = "AllGather", .seq = 70'001});
  Transfer(job.plugin, sibling.context, task, {.peer = 2, .rank = 1, .pid = 1}).run();
  carrier.finalize();
  const Slice op = job.stop().only("proxy_op");
  CHECK(op.name == "send to 2 for rank 1");
  CHECK(op.text("function") == "AllGather");
  CHECK(op.number("seq") == 70'001);
  const ringside_sample step = job.scratch.samples(RINGSIDE_KIND_PROXY_STEP).at(0);
  CHECK(std::tuple(step.comm, step.rank, step.seq) == std::tuple(sibling.spec.hash, 1, 70'001));
}

TEST_CASE("a sibling's operation that an abort leaves open is no hang, and has no duration") {
  Job job(7, {{"RINGSIDE_HANG_TIMEOUT", "1s"}, {"RINGSIDE_SAMPLE_WEIGHT", "1"}});
  const Comm survivor(job.plugin, {.hash = 0x0dd});
  Comm comm(job.plugin, kOneOfTwoHosts);
  void* context = GENERATE(false, true) ? comm.context : reinterpret_cast<void*>(0x7f0012345000);
  Transfer(job.plugin, context, nullptr, {.rank = 1, .pid = 1}).post(0);
  comm.finalize();
  sleep_ms(1400);
  CHECK(job.warnings("hang:").empty());
  CHECK(job.dump().only("proxy_op").flag("unfinished"));
}

TEST_CASE("a kernel that an abort stops with no stamp gives no GPU time") {
  Job job(7, kGpuTiming);
  Comm comm(job.plugin, {.nodes = 1});
  comm.all_reduce();
  job.start();
  job.plugin.stop(comm.start_kernel(comm.enqueue(), 0, gpu_now()));
  comm.finalize();
  const Slice coll = job.stop().only("coll");
  CHECK(coll.text("duration_source") != "gpu");
  CHECK_FALSE(coll.contains("algbw_gbs"));
}

TEST_CASE("a proxy operation that starts long before its GPU gives the bandwidth from the arrival") {
  Job job;
  Comm comm(job.plugin);
  job.start();
  void* task = comm.enqueue({.count = 1 << 20});
  Transfer send = comm.transfer(task);
  send.post(0);
  sleep_ms(200);
  send.ready(0);
  send.pass_on(0);
  sleep_ms(2);
  send.done(0);
  send.stop();
  const Slice coll = job.stop().only("coll");
  CHECK(coll.number("data_ready_us") >= 199'000);
  CHECK(coll.number("algbw_gbs") ==
        Approx((4 << 20) / (coll.duration - coll.number("data_ready_us")) / 1000).epsilon(1e-3));
}

TEST_CASE("a rank that reports only some of a graph's collectives numbers them as the others do") {
  Job job;
  Comm all(job.plugin, kOneOfTwoHosts), some(job.plugin, {.rank = 1, .ranks = 4, .nodes = 2});
  constexpr Task kLarge{.count = 4096, .seq = 0, .captured = true},
      kSmall{.count = 1, .seq = 0, .captured = true};
  void *large = all.call(kLarge), *small = all.call(kSmall);
  some.call(kLarge);
  void* only_small = some.call(kSmall);
  job.start();
  for (int replay = 0; replay < 3; ++replay) {
    all.progress(all.launch({kLarge}, {large}).front());
    all.progress(all.launch({kSmall}, {small}).front());
    some.progress(some.launch({kSmall}, {only_small}).front());
  }
  const std::vector<Slice> colls = job.stop().all("coll");
  REQUIRE(colls.size() == 9);
  for (const Slice& coll : colls)
    CHECK((static_cast<int>(coll.number("replay")) % 2 == 0) == (coll.number("bytes") == 4));
}

TEST_CASE("up to NCCL 2.30, stamps are distrusted once a replay follows eager work") {
  const int version = GENERATE(6, 7);
  const bool mixed = GENERATE(false, true);
  Job job(version, kGpuTiming);
  Comm comm(job.plugin);
  void* call = comm.call({.captured = true});
  if (mixed) comm.all_reduce();
  job.start();
  comm.progress(comm.launch({{.captured = true}}, {call}).front());
  CHECK(job.stop().only("coll").text("duration_source") == (mixed && version == 6 ? "proxy" : "gpu"));
}

TEST_CASE("a kernel whose stop is in doubt does not end a collective that still waits for the network") {
  Job job(GENERATE(3, 4), kGpuTiming);
  Comm comm(job.plugin);
  comm.enqueue({.function = "Send", .peer = comm.spec.rank});  // which shifts the stamps
  void* task = comm.enqueue();
  comm.start_kernel(task, 0, gpu_now());
  Transfer send = comm.transfer(task);
  send.post(0);
  REQUIRE(eventually([&] { return job.dump().only("kernel").flag("end_unseen"); }));
  const Slice waiting = job.dump().only("coll");
  CHECK((waiting.flag("unfinished") && !waiting.flag("end_unseen")));

  send.ready(0);
  send.pass_on(0);
  send.done(0);
  send.stop();
  const Slice ended = job.dump().only("coll");
  CHECK((!ended.flag("unfinished") && !ended.flag("end_unseen")));
  CHECK(ended.duration >= 700'000);
}

TEST_CASE("collectives that are launched together say that they share a kernel") {
  Job job(7, kGpuTiming);
  Comm comm(job.plugin);
  job.start();
  for (void* task : comm.enqueue_group({{}, {}})) comm.progress(task);
  comm.all_reduce();
  const std::vector<Slice> colls = job.stop().all("coll");
  REQUIRE(colls.size() == 3);
  for (const Slice& coll : colls) CHECK(coll.flag("shared_kernel") == (coll.number("seq") < 2));
}

TEST_CASE("in an all-to-all with stamps, a quick peer does not get the time of the slowest") {
  Job job(7, kGpuTiming);
  Comm comm(job.plugin, {.ranks = 3, .nodes = 3});
  job.start();
  const std::vector<void*> tasks = enqueue_all_to_all(comm);
  std::vector<void*> kernels;
  kernels.reserve(tasks.size());
  for (void* task : tasks) kernels.push_back(comm.start_kernel(task, 0, gpu_now()));
  exchange_with(comm, tasks, 1);
  sleep_ms(50);
  exchange_with(comm, tasks, 2);
  for (void* kernel : kernels) comm.stop_kernel(kernel, gpu_now());
  std::array<double, 3> ends{};
  for (const Slice& p2p : job.stop().all("p2p"))
    ends.at(static_cast<std::size_t>(p2p.number("peer"))) = p2p.end();
  CHECK(ends[1] > 0);
  CHECK(ends[2] - ends[1] >= 49'000);
}

TEST_CASE("an all-to-all is partial if it lacks a network peer, and not for its NVLink peers") {
  Job job;
  Comm comm(job.plugin, kOneOfTwoHosts);
  const bool loses_a_peer = GENERATE(false, true);
  job.start();
  const std::vector<void*> tasks = enqueue_all_to_all(comm);
  exchange_with(comm, tasks, 2);
  if (!loses_a_peer) exchange_with(comm, tasks, 3);
  comm.finalize();
  const Slice group = job.stop().only("p2p_group");
  CHECK(group.flag("partial") == loses_a_peer);
  CHECK(group.contains("algbw_gbs") == !loses_a_peer);
}

TEST_CASE("a trace lists a communicator that had no event in it") {
  Job job;
  Comm silent(job.plugin);
  job.start();
  silent.finalize();
  CHECK(job.stop().metadata.number("communicators/0/ranks") == 2);
}
