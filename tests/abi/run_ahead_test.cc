// Hosts that queue far more work than their GPUs have begun.
#include <deque>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

namespace {

constexpr std::uint8_t kChannels = 32;

// As from NCCL 2.27: the proxy starts every operation when it is handed it, and runs them in order.
class Queue {
 public:
  explicit Queue(Job& job) : job_(job), comm_(job.plugin) {}

  void enqueue(int collectives) {
    for (int i = 0; i < collectives; ++i) {
      void* task = comm_.enqueue({.channels = kChannels});
      for (int channel = 0; channel < kChannels; ++channel)
        for (const bool sends : {false, true})
          waiting_.push_back(comm_.transfer(task, {.sends = sends, .channel = channel, .queued = true}));
      job_.pace(i, 200);
    }
  }

  void run(int collectives) {
    for (int i = 0; i < collectives; ++i) {
      for (int op = 0; op < 2 * kChannels; ++op) {
        begin().run();
        waiting_.pop_front();
      }
      job_.pace(i, 200);
    }
  }

  Transfer& begin() {
    job_.plugin.state(waiting_.front().handle, kInProgress, 0);
    return waiting_.front();
  }

  Comm& comm() { return comm_; }

 private:
  Job& job_;
  Comm comm_;
  std::deque<Transfer> waiting_;
};

}  // namespace

TEST_CASE("5,000 queued collectives of 32 channels are held exactly", "[one-thread]") {
  Job job(7, {{"RINGSIDE_SAMPLE_WEIGHT", "0"}});
  Queue queue(job);
  queue.enqueue(5000);
  sleep_ms(1000);
  queue.run(5000);
  queue.comm().finalize();
  const ringside_counters counters = job.counters();
  CHECK(counters.dropped_events == 0);
  CHECK(counters.proxy_ops == 5000 * 2 * kChannels);
  CHECK(counters.proxy_steps == counters.proxy_ops);
  const std::vector<Slice> colls = job.dump().all("coll");
  CHECK(std::ranges::count_if(colls, [](const Slice& coll) { return coll.contains("algbw_gbs"); }) == 5000);
}

TEST_CASE("a hang at the head of a long queue is reported", "[one-thread]") {
  Job job(7, {{"RINGSIDE_HANG_TIMEOUT", "2s"}});
  Queue queue(job);
  queue.enqueue(400);
  sleep_ms(1000);
  queue.run(200);
  queue.begin().post(0);
  REQUIRE(eventually([&] { return !job.warnings("hang").empty(); }));
  CHECK(job.warnings("AllReduce seq 200 ").size() == 1);
  for (const Slice& coll : job.dump().all("coll")) {
    CAPTURE(coll.number("seq"));
    REQUIRE(coll.flag("unfinished") == (coll.number("seq") >= 200));
    if (coll.number("seq") > 200) REQUIRE(coll.text("waiting_for") == "queue");
  }
  queue.comm().finalize();
  CHECK(job.counters().dropped_events == 0);
}

TEST_CASE("a collective waits for proxy operations that start long after its call") {
  Job job(7, kNoGpuTiming);
  Comm comm(job.plugin);
  if (const bool is_first = GENERATE(true, false); !is_first) comm.all_reduce();
  void* task = comm.enqueue();
  sleep_ms(2000);
  comm.progress(task);
  CHECK(job.dump().all("coll").back().text("duration_source") == "proxy");
}

TEST_CASE("past the limit, the collectives that run next are kept, and the rest flagged and counted",
          "[one-thread]") {
  Job job;
  Comm comm(job.plugin);
  comm.all_reduce();
  void* next = comm.enqueue();
  for (int i = 0; i < 17000; ++i) {
    comm.enqueue();
    job.pace(i, 2000);
  }
  job.pace(0, 1);
  comm.progress(next);
  const std::vector<Slice> colls = job.dump().all("coll");
  const auto flagged =
      std::ranges::count_if(colls, [](const Slice& coll) { return coll.flag("end_unseen"); });
  CHECK(flagged > 0);
  CHECK(job.counters().dropped_events == static_cast<std::uint64_t>(flagged));
  CHECK(std::ranges::count_if(colls, [](const Slice& coll) { return coll.contains("algbw_gbs"); }) == 2);
}

TEST_CASE("of 16 queued all-to-alls with 1,024 peers, the first is whole and what is given up is counted",
          "[one-thread]") {
  Job job;
  Comm comm(job.plugin, {.ranks = 1025, .nodes = 129});
  std::vector<Task> sends_and_receives;
  for (int peer = 1; peer <= 1024; ++peer)
    for (const char* function : {"Send", "Recv"})
      sends_and_receives.push_back({.function = function, .peer = peer});
  job.start();
  const std::vector<void*> first = comm.enqueue_group(sends_and_receives);
  for (int i = 1; i < 16; ++i) {
    comm.enqueue_group(sends_and_receives);
    job.pace(0, 1);
  }
  const std::uint64_t given_up = job.counters().dropped_events;
  for (std::size_t i = 0; i < first.size(); ++i)
    comm.transfer(first[i], {.sends = i % 2 == 0, .peer = sends_and_receives[i].peer}).run();
  comm.finalize();
  std::uint64_t timed = 0, flagged = 0;
  for (const Slice& p2p : job.stop().all("p2p")) {
    timed += p2p.text("duration_source") == "proxy";
    flagged += p2p.flag("end_unseen");
  }
  CHECK(timed == first.size());
  CHECK(given_up >= 8 * first.size());
  CHECK(flagged == given_up);
}

TEST_CASE("a rank with no network work loses nothing, however fast it calls", "[one-thread]") {
  Job job;
  Comm comm(job.plugin, {.ranks = 16, .nodes = 2});
  for (int i = 0; i < 20000; ++i) {
    comm.enqueue();
    job.pace(i, 500);
  }
  comm.finalize();
  CHECK(job.counters().dropped_events == 0);
}
