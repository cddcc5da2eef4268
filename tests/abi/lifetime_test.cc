// Loading, init, finalize and the activation mask.
#include <sched.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

TEST_CASE("init takes each version's argument order, and copies the name", "[trap-2]") {
  Job job(GENERATE(4, 5, 6, 7));
  auto name = std::make_unique<std::string>("a name too long to be stored inline");
  const Comm named(job.plugin, {.hash = 0xab, .rank = 5, .ranks = 16, .nodes = 3, .name = name->c_str()});
  name->assign(name->size(), '?');
  name.reset();
  const Comm unnamed(job.plugin, {.hash = 0xcd});
  const Values metadata = job.dump().metadata;
  CHECK(metadata.text("communicators/0/name") == "a name too long to be stored inline");
  CHECK(metadata.text("communicators/0/comm") == "0x00000000000000ab");
  CHECK(metadata.number("communicators/0/rank") == 5);
  CHECK(metadata.number("communicators/0/ranks") == 16);
  CHECK(metadata.number("communicators/0/nodes") == 3);
  CHECK(metadata.at("communicators/1/name").empty());
}

TEST_CASE("init succeeds, with a context, when nothing can be written anywhere", "[trap-3]") {
  Job job(
      7,
      {{"RINGSIDE_OUTPUT_DIR", "/dev/null/x"}, {"RINGSIDE_RUN_DIR", "/dev/null/y"}, {"RINGSIDE_TRACE", "1"}});
  Comm comm(job.plugin);
  CHECK(comm.context != nullptr);
  comm.all_reduce();
  comm.finalize();
  CHECK(job.counters().collectives == 1);
  CHECK(job.warnings("no samples will be kept").size() == 1);
  CHECK(job.warnings("/dev/null/x").size() == 1);
  CHECK(RINGSIDE(job.plugin, trace_start)(nullptr) == -ENOTDIR);
}

TEST_CASE("eight ranks of a communicator can init at once, and a later init keeps a trace's mask",
          "[trap-4]") {
  Job job;
  job.start("proxy_ctrl");
  std::vector<std::unique_ptr<Comm>> comms(8);
  std::vector<std::thread> threads;
  threads.reserve(8);
  for (int rank = 0; rank < 8; ++rank)
    threads.emplace_back([&, rank] {
      comms[rank] = std::make_unique<Comm>(job.plugin, CommSpec{.rank = rank, .ranks = 8});
      comms[rank]->all_reduce();
    });
  for (std::thread& thread : threads) thread.join();
  const Comm later(job.plugin, {.hash = 2});
  CHECK((job.plugin.mask & kProxyCtrl) != 0);
  const Trace trace = job.stop();
  CHECK((job.plugin.mask & kProxyCtrl) == 0);
  CHECK(trace.count("coll") == 8);
  CHECK(trace.sum("coll", "rank") == 28);
}

TEST_CASE("the plugin can be closed, outlived by a recording thread, and opened again", "[trap-5]") {
  Job job;
  const std::string path = job.scratch.path / "only-reference.so";
  std::filesystem::copy_file(job.library, path);
  auto plugin = std::make_unique<LoadedPlugin>(path, 7);
  std::atomic<bool> recorded = false, closed = false;
  std::thread recorder([&] {
    Comm(*plugin).all_reduce();
    recorded = true;
    while (!closed) sleep_ms(1);
  });
  CHECK(eventually([&] { return recorded.load(); }));
  plugin.reset();
  closed = true;
  recorder.join();

  plugin = std::make_unique<LoadedPlugin>(path, 7);
  Comm(*plugin).all_reduce();
  CHECK(job.scratch.map().totals().at(RINGSIDE_KIND_COLL).count == 2);
}

TEST_CASE("events may use a context during and after its finalize", "[trap-15]") {
  Job job;
  Comm comm(job.plugin);
  job.start("proxy_ctrl");
  void* task = comm.enqueue();
  std::atomic<bool> finalized = false;
  std::size_t transfers = 0;
  std::thread proxy([&] {
    for (int after = 0; after < 10; ++transfers, sleep_ms(1)) {
      if (finalized) ++after;
      void* ctrl = comm.start(comm.describe(kProxyCtrl));
      job.plugin.state(ctrl, kActive, 0);
      job.plugin.stop(ctrl);
      comm.transfer(task).run();
    }
  });
  sleep_ms(5);
  comm.finalize();
  finalized = true;
  proxy.join();
  const Trace trace = job.stop();
  CHECK(trace.count("proxy_op") == transfers);
  CHECK(trace.count("proxy_ctrl") == transfers);
  CHECK(trace.all("proxy_op").back().text("function") == "AllReduce");
}

TEST_CASE("no trace ever switches KernelCh under a live communicator", "[trap-19]") {
  const bool timing = GENERATE(false, true);
  Job job(GENERATE(3, 6, 7), {{"RINGSIDE_GPU_TIMING", timing ? "on" : "off"}});
  Comm comm(job.plugin);
  comm.all_reduce();
  const int before = job.plugin.mask;
  CHECK(((before & kKernelCh) != 0) == timing);
  job.start("all");
  const Comm one_node(job.plugin, {.hash = 2, .nodes = 1});
  CHECK(((job.plugin.mask & kKernelCh) != 0) == timing);
  CHECK(((job.plugin.mask & kKernelPhase) != 0) == (timing && job.plugin.version == 7));
  CHECK(job.stop().has_note("RINGSIDE_GPU_TIMING") == !timing);
  CHECK(job.plugin.mask == before);
}

TEST_CASE("GPU timing is on by default, but not up to NCCL 2.27") {
  const int version = GENERATE(3, 4, 7), nodes = GENERATE(1, 2);
  const bool tracing = GENERATE(false, true);
  Job job(version, {{"RINGSIDE_TRACE", tracing ? "1" : "0"}});
  const Comm comm(job.plugin, {.nodes = nodes});
  CHECK(((job.plugin.mask & kKernelCh) != 0) == (version == 7));
  if (tracing) job.stop();
}

TEST_CASE("a mask overwritten from outside is coped with, and its KernelCh is left alone", "[trap-29]") {
  Job job(7, kNoGpuTiming);
  Comm comm(job.plugin);
  job.start();
  job.plugin.mask = 0xffff;
  comm.all_reduce();
  CHECK(comm.start(comm.describe(kProxyCtrl)) == nullptr);
  const Trace trace = job.stop();
  CHECK(trace.only("coll").text("duration_source") == "proxy");
  CHECK(trace.count("kernel") + trace.count("launch") == 0);
  CHECK(job.plugin.mask == 0xffff);

  job.plugin.mask = 0;
  job.start();
  CHECK(job.stop().slices.empty());
  CHECK(job.plugin.mask == 0);
}

TEST_CASE("a hundred thousand short-lived threads reuse their rings", "[trap-26][heavy]") {
  Job job;
  Comm comm(job.plugin);
  constexpr int kThreads = 100'000 / kSlowdown;
  for (int i = 0; i < kThreads; ++i) {
    std::thread([&] { comm.enqueue(); }).join();
    job.pace(i);
  }
  comm.finalize();
  CHECK(job.counters().collectives == kThreads);
  CHECK(job.counters().dropped_events == 0);
}

TEST_CASE("a thousand communicators, each with its own thread, lose nothing") {
  Job job;
  job.start();
  constexpr int kComms = 1000 / kSlowdown;  // TSan crawls with more than 256 threads
  std::atomic<int> working = kComms;
  std::vector<std::thread> threads;
  threads.reserve(kComms);
  for (std::uint64_t hash = 1; hash <= kComms; ++hash)
    threads.emplace_back([&, comm = std::make_unique<Comm>(job.plugin, CommSpec{.hash = hash})] {
      comm->all_reduce();
      --working;
      while (working > 0) sleep_ms(200);
    });
  for (std::thread& thread : threads) thread.join();
  const Trace trace = job.stop();
  CHECK(trace.count("coll") == kComms);
  CHECK(trace.count("proxy_step") == 4 * kComms);
  CHECK(trace.metadata.contains("communicators/" + std::to_string(kComms - 1) + "/comm"));
  CHECK(job.scratch.map().state().communicator_count == kComms);
}

TEST_CASE("background threads block signals, yield, and do not inherit a single core") {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  Job job;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    job.start();
  }).join();

  int ours = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(task.path() / "status");
    std::string word, name;
    status >> word >> name;
    if (!name.starts_with("ringside")) continue;
    ++ours;
    while (status >> word && word != "SigBlk:") continue;
    std::uint64_t blocked = 0;
    status >> std::hex >> blocked;
    for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGPIPE, SIGXFSZ, SIGCHLD})
      CHECK((blocked >> (signal - 1) & 1) == 1);
    const int id = std::stoi(task.path().filename());
    cpu_set_t cores;
    sched_getaffinity(id, sizeof cores, &cores);
    CHECK(CPU_COUNT(&cores) >= CPU_COUNT(&allowed));
    CHECK(sched_getscheduler(id) == SCHED_BATCH);
  }
  CHECK(ours >= 2);
  job.stop();
}

TEST_CASE("a bad setting gets one warning that names it, what it takes and the default") {
  Job job(7, {{"RINGSIDE_SAMPLE_WEIGHT", "lots"}});
  const Comm first(job.plugin), second(job.plugin);
  const std::vector<std::string> warnings = job.warnings("RINGSIDE_SAMPLE_WEIGHT=lots");
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].ends_with("it takes a whole number from 0 to 1000000000. Using 100."));
  CHECK(job.scratch.map().header().sample_weight == 100);
}
