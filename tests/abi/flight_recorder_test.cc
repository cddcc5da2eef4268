// Dumps, the watchdog, and what the map shows of a stuck job.
#include <thread>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

namespace {

const Environment kQuickWatchdog{{"RINGSIDE_HANG_TIMEOUT", "300ms"}, {"RINGSIDE_GPU_TIMING", "on"}};

// A receive from rank 7 on channel 3, whose third step gets no data.
Transfer get_stuck(Comm& comm) {
  Transfer receive = comm.transfer(comm.enqueue(), {.sends = false, .steps = 3, .channel = 3, .peer = 7});
  for (int step = 0; step < 2; ++step) {
    receive.post(step);
    receive.ready(step);
    receive.pass_on(step);
    receive.done(step);
  }
  receive.post(2);
  return receive;
}

std::size_t whole_files(const Job& job) {
  return std::ranges::count_if(job.scratch.outputs(),
                               [](const auto& path) { return path.extension() == ".json"; });
}

}  // namespace

TEST_CASE("a dump has the recent history and every open operation, with no trace running") {
  Job job(GENERATE(3, 7));
  Comm comm(job.plugin, {.ranks = 8});
  for (int i = 0; i < 5; ++i) comm.all_reduce();
  RINGSIDE(job.plugin, mark)("before");
  get_stuck(comm);
  comm.enqueue();
  const Trace dump = job.dump();
  CHECK(dump.metadata.text("type") == "dump");
  CHECK(dump.count("mark") == 1);
  const std::vector<Slice> colls = dump.all("coll");
  REQUIRE(colls.size() == 7);
  CHECK_FALSE(colls[4].contains("unfinished"));
  CHECK(colls[5].text("waiting_for") == "wire");
  CHECK(colls[6].text("waiting_for") == "queue");
  const Slice step = dump.all("proxy_step").back();
  for (const auto& [key, value] : Environment{{"unfinished", "true"},
                                              {"comm", "0x0000000000c0ffee"},
                                              {"seq", "5"},
                                              {"peer", "7"},
                                              {"channel", "3"},
                                              {"step", "2"},
                                              {"waiting_for", "wire"}})
    CHECK(step.text(key) == value);
}

TEST_CASE("the history is bounded, and steps do not crowd out collectives", "[one-thread]") {
  Job job(7, {{"RINGSIDE_DUMP_SPAN", "0"}});
  Comm comm(job.plugin);
  for (int i = 0; i < 600; ++i) {
    comm.all_reduce(1, 32);
    job.pace(i, 100);
  }
  const Trace dump = job.dump();
  CHECK(dump.count("coll") == 600);
  CHECK((dump.count("proxy_step") >= 16384 && dump.count("proxy_step") < 26'000));
  CHECK(dump.all("proxy_step").back().number("seq") == 599);
}

TEST_CASE("a dump holds every step of its span", "[one-thread]") {
  Job job(7, {{"RINGSIDE_DUMP_SPAN", "1h"}});
  Comm comm(job.plugin);
  for (int i = 0; i < 400; ++i) {
    comm.all_reduce(1, 32);
    job.pace(i, 100);
  }
  CHECK(job.dump().count("proxy_step") == 400 * 64);
}

TEST_CASE("the watchdog says what is stuck on whom, and dumps, once per hang") {
  Job job(7, kQuickWatchdog);
  Comm comm(job.plugin, {.ranks = 8, .name = "tp"});
  for (std::size_t hang = 1; hang <= 2; ++hang) {
    Transfer stuck = get_stuck(comm);
    REQUIRE(eventually([&] { return whole_files(job) == 2 * hang - 1; }));
    sleep_ms(700);
    CHECK(job.warnings("hang").size() == hang);
    CHECK(job.scratch.outputs().size() == 2 * hang - 1);
    stuck.ready(2);
    stuck.pass_on(2);
    stuck.done(2);
    stuck.stop();
    REQUIRE(eventually([&] { return whole_files(job) == 2 * hang; }));
  }
  CHECK(job.warnings("AllReduce seq 1 on rank 0 of communicator 0x0000000000c0ffee (tp)").size() == 1);
  CHECK(job.warnings("waits for data from rank 7 (channel 3, step 2)").size() == 2);
  CHECK(Trace(job.scratch.outputs().at(0)).metadata.text("reason") == "hang");
  CHECK(Trace(job.scratch.outputs().back()).metadata.text("reason") == "resumed");
}

TEST_CASE("a hang that never ends hides no later one, and work that queues up behind it is no new one") {
  Job job(7, kQuickWatchdog);
  Comm first(job.plugin, {.hash = 1}), second(job.plugin, {.hash = 2});
  get_stuck(first);
  REQUIRE(eventually([&] { return whole_files(job) == 1; }));
  first.transfer(first.enqueue()).post(0);
  sleep_ms(700);
  CHECK(job.warnings("hang").size() == 1);
  get_stuck(second);
  CHECK(eventually([&] { return job.warnings("communicator 0x0000000000000002").size() == 1; }));
}

TEST_CASE("dumps from many threads take turns") {
  Job job;
  std::atomic<int> failures = 0;
  std::array<std::thread, 6> threads;
  for (std::thread& thread : threads)
    thread = std::thread([&] { failures += RINGSIDE(job.plugin, dump)(nullptr) != 0; });
  for (std::thread& thread : threads) thread.join();
  CHECK(failures == 0);
  CHECK(whole_files(job) == threads.size());
}

TEST_CASE("the watchdog sees a kernel that hangs with no network work") {
  Job job(7, kQuickWatchdog);
  Comm comm(job.plugin, {.nodes = 1});
  comm.start_kernel(comm.enqueue(), 2, gpu_now());
  REQUIRE(eventually([&] { return !job.warnings("hang").empty(); }));
  CHECK(job.warnings("its kernel on channel 2").size() == 1);
}

TEST_CASE("neither an idle job, a slow one, nor an end that cannot be seen trips the watchdog") {
  Job job(7, {{"RINGSIDE_HANG_TIMEOUT", "1s"}});
  Comm comm(job.plugin);
  comm.all_reduce();
  comm.enqueue();
  comm.call({.function = "Broadcast"});
  comm.transfer(comm.enqueue({.algorithm = "COLLNET_DIRECT"}), {.queued = true});
  Transfer slow = comm.transfer(comm.enqueue(), {.steps = 30});
  for (int step = 0; step < 30; ++step) {
    slow.post(step);
    sleep_ms(50);
    slow.done(step);
  }
  slow.stop();
  sleep_ms(1400);
  CHECK(job.scratch.map().state().open.empty());
  comm.finalize();
  CHECK(job.warnings("hang").empty());
  CHECK(job.scratch.outputs().empty());
}

TEST_CASE("an abort dumps, and what was open is unfinished, not complete or of no length", "[trap-16]") {
  Job job(GENERATE(4, 7), kGpuTiming);
  Comm comm(job.plugin, {.ranks = 8});
  job.start();
  void* task = comm.enqueue();
  comm.start_kernel(task, 0, gpu_now());
  comm.transfer(task).post(0);
  comm.enqueue();
  sleep_ms(10);
  comm.finalize();
  CHECK(job.warnings("aborted with work in flight").size() == 1);
  const Trace dump(job.scratch.outputs().at(0));
  CHECK(dump.metadata.text("reason") == "abort");
  for (const Trace& file : {dump, job.stop()}) {
    CHECK(file.count("coll") + file.count("proxy_op") + file.count("proxy_step") + file.count("kernel") == 5);
    for (const Slice& slice : file.slices) {
      CAPTURE(slice.name);
      CHECK(slice.flag("unfinished") == (slice.category != "wait"));
      CHECK(slice.duration >= 9'900);
      CHECK_FALSE(slice.contains("algbw_gbs"));
    }
  }
  CHECK(job.counters().collectives == 0);
}

TEST_CASE("the map shows each communicator's last operations and the open ones") {
  Job job;
  Comm comm(job.plugin, {.ranks = 8, .name = "dp"});
  for (int i = 0; i < 3; ++i) comm.all_reduce();
  get_stuck(comm);
  comm.enqueue();
  const ringside::MapReader map = job.scratch.map();
  REQUIRE(eventually([&] { return map.state().open.size() == 4; }));
  const ringside::MapReader::State state = map.state();
  CHECK(state.communicators.at(0).last_finished.seq == 2);
  CHECK(state.communicators.at(0).last_enqueued.seq == 4);
  const ringside_sample& step = state.open.at(2);
  CHECK((step.kind == RINGSIDE_KIND_PROXY_STEP && step.seq == 3 && step.peer == 7 && step.step == 2));
  CHECK(step.waiting_for == RINGSIDE_WAIT_WIRE);
}
