// What each ABI version's events become.
#include <thread>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"
#include "tests/driver/every_event.h"

using namespace driver;

TEST_CASE("every version's descriptors are read within their size and past garbage padding", "[trap-1]") {
  const int version = GENERATE(range(1, 8));
  CAPTURE(version);
  Job job(version, kGpuTiming);
  Comm comm(job.plugin, {.hash = 0xfeedface12345678, .rank = 3, .ranks = 4});
  job.start("all");
  play_every_event(comm);
  comm.finalize();
  const Trace trace = job.stop();

  const Slice coll = trace.only("coll", "AllReduce");
  CHECK(coll.text("comm") == "0xfeedface12345678");
  CHECK(coll.number("rank") == 3);
  CHECK(coll.number("seq") == 0);
  CHECK(coll.number("bytes") == 4096);
  CHECK(coll.text("algorithm") == "RING");
  CHECK(coll.text("protocol") == "SIMPLE");
  CHECK(coll.text("duration_source") == (version < 3 ? "proxy" : version == 3 ? "gpu_polled" : "gpu"));
  CHECK(coll.text("user_tag") == (version == 7 ? "99" : ""));
  CHECK(trace.only("p2p", "Send").number("peer") == 1);
  CHECK(trace.only("p2p", "Recv").number("bytes") == 4096);
  CHECK(trace.count("proxy_op") == 4);
  CHECK(trace.sum("proxy_step", "bytes") == 4 * kStepBytes);
  CHECK(trace.only("proxy_ctrl", "Append").number("appended") == 4);
  CHECK(trace.count("group") == 2);
  CHECK(trace.count("launch") == (version >= 5 ? 2 : 0));
  CHECK(trace.metadata.number("dropped_events") == 0);
  if (version >= 3) {
    CHECK(trace.only("net", "IB request").number("queue_pair") == 77);
    CHECK(trace.only("net", "socket request").number("bytes") == 512);
  }
  if (version >= 5) CHECK(trace.only("api", "ncclAllReduce").number("count") == 1024);
  if (version >= 6) {
    const Slice copy = trace.only("coll", "AllGather");
    CHECK(copy.flag("copy_engine"));
    CHECK(copy.text("duration_source") == "enqueue_only");
    CHECK(trace.only("copy_engine", "batch").number("bytes") == 8192);
    CHECK(trace.only("copy_engine", "sync").number("ranks") == 4);
  }
  if (version >= 7) CHECK(trace.only("kernel_phase", "compute").duration == Approx(0.5));
}

TEST_CASE("a step's time is split among the waits that it was in") {
  const int version = GENERATE(1, 3, 4, 7);
  const bool sends = GENERATE(true, false);
  const int slow = GENERATE(0, 1, 2);
  CAPTURE(version, sends, slow);
  Job job(version);
  Comm comm(job.plugin);
  job.start();
  Transfer transfer = comm.transfer(comm.enqueue(), {.sends = sends});
  transfer.post(0);
  sleep_ms(slow == 0 ? 20 : 0);
  transfer.ready(0);
  sleep_ms(slow == 1 ? 20 : 0);
  transfer.pass_on(0);
  sleep_ms(slow == 2 ? 20 : 0);
  transfer.done(0);
  transfer.stop();
  comm.finalize();
  const Trace trace = job.stop();

  const auto names =
      sends ? std::array{"own GPU", "peer's credit", "wire"} : std::array{"wire", "flush", "own GPU"};
  const auto keys = sends ? std::array{"gpu", "credit", "wire"} : std::array{"wire", "flush", "gpu"};
  CHECK(trace.only("wait", names.at(slow)).duration >= 19'900);
  CHECK(trace.only("coll").number(std::string("wait_") + keys.at(slow) + "_us") >= 19'900);
  double total = 0;
  for (const Slice& wait : trace.all("wait")) total += wait.duration;
  CHECK(total == Approx(trace.only("proxy_step").duration).margin(0.01));
}

TEST_CASE("a collective spans all its channels, and its bandwidth follows from that") {
  Job job;
  Comm comm(job.plugin, {.ranks = 4});
  job.start();
  void* task = comm.enqueue({.count = 1 << 20, .channels = 2});
  Transfer queued = comm.transfer(task, {.channel = 1, .queued = true});
  sleep_ms(10);  // in the proxy's queue, which is not the collective's time
  comm.transfer(task).run();
  job.plugin.state(queued.handle, kInProgress, 0);
  sleep_ms(10);
  queued.run();
  const Trace trace = job.stop();

  const Slice coll = trace.only("coll");
  const std::vector<Slice> ops = trace.all("proxy_op");
  CHECK(coll.start == Approx(ops.at(0).start).margin(0.002).epsilon(0));
  CHECK(coll.end() == Approx(ops.at(1).end()).margin(0.002).epsilon(0));
  CHECK(coll.number("queued_us") >= 9'900);
  CHECK(ops.at(1).number("queued_us") >= 9'900);
  const double from_arrival = coll.duration - coll.number("data_ready_us");
  CHECK(coll.number("algbw_gbs") == Approx((4 << 20) / from_arrival / 1000).epsilon(1e-4));
  CHECK(coll.number("busbw_gbs") == Approx(coll.number("algbw_gbs") * 1.5).epsilon(1e-4));
}

TEST_CASE("a collective with no proxy or GPU event is enqueue only, with no duration or bandwidth") {
  Job job(GENERATE(1, 4, 7));
  Comm comm(job.plugin);
  job.start();
  comm.enqueue();
  const Slice coll = job.stop().only("coll");
  CHECK(coll.text("duration_source") == "enqueue_only");
  CHECK(coll.duration == 0);
  CHECK_FALSE(coll.contains("algbw_gbs"));
  CHECK_FALSE(coll.contains("unfinished"));
}

TEST_CASE("the sends and receives of a group also show as one operation") {
  Job job(GENERATE(2, 4, 7));
  Comm comm(job.plugin, {.ranks = 3});
  job.start();
  for (int round = 0; round < 2; ++round) {
    const std::vector<void*> tasks = comm.enqueue_group({{.function = "Send", .count = 100, .peer = 1},
                                                         {.function = "Send", .count = 200, .peer = 2},
                                                         {.function = "Recv", .count = 50, .peer = 1}});
    for (std::size_t i = 0; i < tasks.size(); ++i) comm.transfer(tasks[i], {.sends = i < 2}).run();
  }
  const Trace trace = job.stop();
  const std::vector<Slice> groups = trace.all("p2p_group"), members = trace.all("p2p");
  REQUIRE(groups.size() == 2);
  REQUIRE(members.size() == 6);
  CHECK(groups[1].number("sent_bytes") == 1200);
  CHECK(groups[1].number("received_bytes") == 200);
  CHECK(groups[1].start == members[3].start);
  CHECK(groups[1].end() == Approx(members[5].end()).margin(0.002).epsilon(0));
  CHECK(trace.sum("p2p", "seq") == 3);  // each peer and direction counts 0, 1
}

TEST_CASE("children may come after their collective's stop, or end before it on another thread", "[trap-9]") {
  Job job(GENERATE(3, 4));
  Comm comm(job.plugin);
  job.start();
  void* plan = comm.start(comm.describe(kGroup));
  void* early = comm.start(task_descriptor(job.plugin.version, {.seq = 0}, {1, 0}, plan, plan));
  std::thread([&] { comm.progress(early); }).join();
  job.plugin.stop(early);
  job.plugin.stop(plan);
  void* late = comm.enqueue({.seq = 1});
  sleep_ms(50);
  std::thread([&] { comm.progress(late); }).join();
  const Trace trace = job.stop();
  REQUIRE(trace.count("coll") == 2);
  for (const Slice& coll : trace.all("coll")) CHECK(coll.text("duration_source") == "proxy");
  CHECK(trace.sum("proxy_step", "seq") == 4);
}

TEST_CASE("sizes and names are right for bytes, unnamed types, empty protocols and new functions",
          "[trap-24]") {
  Job job(7, kNoGpuTiming);
  Comm comm(job.plugin, {.ranks = 8});
  job.start();
  std::string borrowed = "Quux\"Reduce";
  comm.progress(comm.enqueue({.function = "AllGather", .count = 4096, .datatype = "ncclInt8"}));
  comm.enqueue({.function = "Reduce", .count = 10, .datatype = "Unknown", .peer = 5});
  comm.enqueue({.algorithm = "AGxLL_R", .protocol = "", .variant = "AllReduce_AGxLL_R"});
  comm.progress(comm.enqueue({.function = borrowed.c_str(), .count = 7, .datatype = "ncclFloat4"}));
  borrowed.assign(borrowed.size(), 'x');
  comm.finalize();
  const Trace trace = job.stop();

  const Slice gather = trace.only("coll", "AllGather");
  CHECK(gather.number("bytes") == 4096);
  const double from_arrival = gather.duration - gather.number("data_ready_us");
  CHECK(gather.number("algbw_gbs") == Approx(8 * 4096 / from_arrival / 1000).epsilon(1e-3));
  CHECK(gather.number("busbw_gbs") == Approx(gather.number("algbw_gbs") * 7 / 8).epsilon(1e-4));
  CHECK(trace.only("coll", "Reduce").number("bytes") == 10);
  CHECK(trace.only("coll", "Reduce").number("root") == 5);
  const Slice symmetric = trace.only("coll", "AllReduce");
  CHECK(symmetric.text("kernel_variant") == "AllReduce_AGxLL_R");
  CHECK_FALSE(symmetric.contains("protocol"));
  const Slice novel = trace.only("coll", "Quux\"Reduce");
  CHECK(novel.flag("size_unknown"));
  CHECK_FALSE(novel.contains("algbw_gbs"));
}

TEST_CASE("bytes are counted once despite left-over sizes, running totals and missing stops", "[trap-25]") {
  const int version = GENERATE(range(1, 8));
  const bool sends = GENERATE(true, false);
  CAPTURE(version, sends);
  Job job(version);
  Comm comm(job.plugin);
  job.start();
  Transfer transfer = comm.transfer(comm.enqueue(), {.sends = sends, .steps = 24});
  for (int first = 0; first < 24; first += 8) {
    for (int step = first; step < first + 8; ++step) transfer.post(step);
    for (int step = first; step < first + 8; ++step) {
      transfer.ready(step, 1000 + step);
      transfer.pass_on(step, 1000 + step);
    }
    for (int step = first; step < first + 8; ++step)
      transfer.done(step, version != 3 || sends || step == first);
  }
  transfer.stop();
  comm.finalize();
  const Trace trace = job.stop();
  REQUIRE(trace.count("proxy_step") == 24);
  for (const Slice& step : trace.all("proxy_step")) {
    CHECK(step.number("bytes") == 1000 + step.number("step"));
    CHECK_FALSE(step.contains("unfinished"));
  }
  CHECK(trace.only("proxy_op").number("bytes") == trace.sum("proxy_step", "bytes"));
}

TEST_CASE("a call that NCCL never follows up is still a collective, and a silent communicator is listed",
          "[trap-28]") {
  Job job(GENERATE(5, 7));
  Comm comm(job.plugin);
  const Comm silent(job.plugin, {.hash = 0xdead, .ranks = 1, .name = "silent"});
  job.start();
  comm.call({.function = "Broadcast", .count = 64});
  comm.call({.function = "ReduceScatter"});
  comm.all_reduce();
  comm.call({.function = "Broadcast", .count = 64});
  const Trace trace = job.stop();
  const std::vector<Slice> colls = trace.all("coll");
  REQUIRE(colls.size() == 4);
  for (const Slice& coll : colls) CHECK(coll.flag("api_only") == (coll.name != "AllReduce"));
  CHECK(colls[3].number("seq") == 1);
  CHECK(colls[3].number("bytes") == 256);
  CHECK(trace.metadata.text("communicators/1/name") == "silent");
}

TEST_CASE("a launch that comes long after its call, as while NCCL connects, makes one collective") {
  Job job(7, kNoGpuTiming);
  Comm comm(job.plugin);
  job.start();
  const Task broadcast{.function = "Broadcast"};
  void* group = comm.start(comm.describe(kGroupApi).at(24, false).at(28, 1));
  void* call = comm.start(call_descriptor(7, broadcast, group));
  job.plugin.stop(call);
  sleep_ms(1000);
  void* task = comm.launch({broadcast}, {call}).front();
  job.plugin.stop(group);
  comm.progress(task);
  CHECK(job.stop().only("coll").text("duration_source") == "proxy");
}

TEST_CASE("an unknown net payload is not read, and a kernel takes its communicator's rank", "[trap-30]") {
  Job job(GENERATE(3, 7), kGpuTiming);
  Comm comm(job.plugin, {.rank = 5, .ranks = 8});
  job.start("net");
  comm.all_reduce();
  job.plugin.stop(comm.start(comm.describe(kNetPlugin).at(24, 0x30001L).at(32, 0x10L)));
  const Trace trace = job.stop();
  CHECK(trace.only("net").number("plugin_id") == 0x30001);
  CHECK(trace.only("kernel").number("rank") == 5);
}
