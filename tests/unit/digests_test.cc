#include <random>

#include "common/base/process.h"
#include "plugin/map/create.h"
#include "plugin/sample/digester.h"
#include "tests/catch/catch.h"
#include "tests/catch/scratch.h"

using namespace ringside;

namespace {

// A rank that computes and then waits in a call, by turns.
class DigestedRank {
 public:
  Event task(Nanos work, Nanos wait, std::uint64_t bytes, Source source = Source::kGpu) {
    const Nanos arrival = now_ + work;
    now_ = arrival + wait;
    return Event{.kind = Kind::kColl,
                 .source = source,
                 .function = Name::kAllReduce,
                 .seq = ++seq_,
                 .origin = arrival,
                 .start = arrival,
                 .end = now_,
                 .bytes = bytes};
  }
  void report(const Event& task, Nanos tasks_until) {
    digester_.on_task(task, comm_);
    digester_.advance(now_, tasks_until);
  }
  void call(Nanos work, Nanos wait, std::uint64_t bytes, Source source = Source::kGpu) {
    const Event own = task(work, wait, bytes, source);
    report(own, now_);
  }
  void usual_steps(int count) {
    for (int step = 0; step < count; ++step)
      for (const std::uint64_t bytes : {4096, 8192}) call(40 * kMillisecond, 10 * kMillisecond, bytes);
  }
  void pause_for(Nanos time) {
    digester_.stop(now_);
    digester_.resume(now_ += time);
  }

  std::vector<ringside_digest> digests() {
    digester_.stop(now_);
    return checked_digests(scratch_.map().digests());
  }
  ringside_digest whole() {
    ringside_digest sum{};
    for (const ringside_digest& digest : digests()) join_to(sum, digest);
    return sum;
  }

 private:
  Scratch scratch_;
  Communicator comm_{.id = 1, .hash = 7, .rank = 0, .ranks = 4, .nodes = 2};
  Nanos now_ = 0, offset_ = 1'800'000'000 * kSecond;
  std::uint64_t seq_ = 0;
  MapWriter map_{create_map(read_settings(), identify_this_process())};
  Digester digester_{map_, offset_, 0};
};

}  // namespace

TEST_CASE("a long step's own parts are no delays", "[digests][one-thread]") {
  DigestedRank rank;
  for (int step = 0; step < 20; ++step) {
    for (int microbatch = 0; microbatch < 8; ++microbatch) {
      for (int layer = 0; layer < 20; ++layer) rank.call(10 * kMillisecond, kMillisecond, 1 << 20);
      for (int layer = 0; layer < 20; ++layer) rank.call(30 * kMillisecond, kMillisecond, 2 << 20);
    }
    rank.call(2 * kSecond, 100 * kMillisecond, 64 << 20);
  }
  const ringside_digest whole = rank.whole();
  CHECK(all_delays_ns(whole) == 0);
  REQUIRE(whole.steps >= 10);
  CHECK(whole.step_ns / whole.steps == 8820 * kMillisecond);
}

TEST_CASE("a delay is a stop only if it was surely outside NCCL", "[digests][one-thread]") {
  const std::string_view where = GENERATE("work", "wait", "untimed call", "proxy of a node", "late report");
  CAPTURE(where);
  DigestedRank rank;
  rank.usual_steps(50);
  if (where == "work") rank.call(40 * kMillisecond + kSecond, 10 * kMillisecond, 4096);
  if (where == "wait") rank.call(40 * kMillisecond, 10 * kMillisecond + kSecond, 4096);
  if (where == "untimed call")
    rank.call(40 * kMillisecond, 10 * kMillisecond + kSecond, 4096, Source::kEnqueueOnly);
  if (where == "proxy of a node")
    rank.call(40 * kMillisecond, 10 * kMillisecond + kSecond, 4096, Source::kProxy);
  const Event waited = rank.task(where == "late report" ? 40 * kMillisecond : 0,
                                 where == "late report" ? 10 * kMillisecond + kSecond : 0, 4096);
  rank.report(rank.task(40 * kMillisecond, 10 * kMillisecond, 8192), waited.origin);
  if (where == "late report") rank.report(waited, kForever);
  rank.usual_steps(50);
  const ringside_digest whole = rank.whole();
  CHECK(whole.stops.total_ns == (where == "work" ? kSecond : 0));
  CHECK(whole.holds.total_ns / kSecond == (where == "work" ? 0 : 1));
  CHECK(whole.long_waits_ns == (where == "wait" || where == "late report" ? kSecond : 0));
}

TEST_CASE("a stop shows right before or after a longer one", "[digests][one-thread]") {
  const auto [first, second] = GENERATE(std::pair(1, 20), std::pair(20, 1));
  DigestedRank rank;
  rank.usual_steps(50);
  for (const int seconds : {first, second}) {
    rank.call(40 * kMillisecond + seconds * kSecond, 10 * kMillisecond, 4096);
    rank.call(40 * kMillisecond, 10 * kMillisecond, 8192);
  }
  rank.usual_steps(50);
  CHECK(rank.whole().stops.total_ns == 21 * kSecond);
}

TEST_CASE("an evaluation is no delay, and training is compared with itself after it",
          "[digests][one-thread]") {
  DigestedRank rank;
  for (int round = 0; round < 3; ++round) {
    rank.usual_steps(200);
    for (int batch = 0; batch < 300; ++batch) rank.call(20 * kMillisecond, kMillisecond, 512);
  }
  const ringside_digest whole = rank.whole();
  CHECK(all_delays_ns(whole) == 0);
  CHECK(whole.steps > 550);
  CHECK(whole.step_ns / whole.steps == 100 * kMillisecond);
}

TEST_CASE("a step is found though no call comes only once in it, and a frequent evaluation is none",
          "[digests][one-thread]") {
  DigestedRank rank;
  for (int step = 1; step <= 100; ++step) {
    for (const std::uint64_t bytes : {4096, 4096, 4096, 4096, 4096, 8192, 4096, 8192})
      rank.call(bytes * 10 * kMicrosecond, kMillisecond, bytes);
    if (step % 10 != 0) continue;
    for (int layer = 0; layer < 7; ++layer) rank.call(20 * kMillisecond, kMillisecond, 4096);
    rank.call(0, kMillisecond, 4);
  }
  const ringside_digest whole = rank.whole();
  REQUIRE(whole.steps >= 70);
  CHECK(whole.calls == 8 * whole.steps);
}

TEST_CASE("a pause in recording has no digest, however many are joined", "[digests][one-thread]") {
  DigestedRank rank;
  rank.usual_steps(100);
  rank.pause_for(kSecond);
  rank.usual_steps(25'000);
  const std::vector<ringside_digest> digests = rank.digests();
  CHECK(digests.size() <= RINGSIDE_MAP_DIGESTS);
  Nanos digested = 0;
  for (const ringside_digest& digest : digests) digested += static_cast<Nanos>(digest.duration_ns);
  CHECK(digested == 2510 * kSecond);
  CHECK(end_time_of(digests.back()) - digests.front().start_unix_ns == 2511 * kSecond);
}

TEST_CASE("joining digests keeps their sums, and the time of the longest stop", "[digests][one-thread]") {
  std::mt19937 random(GENERATE(1, 2, 3));
  std::vector<ringside_digest> digests;
  ringside_digest whole{};
  for (Nanos start = 0; digests.size() < 300; start = end_time_of(digests.back())) {
    const std::uint64_t time = 2 * kSecond + random() % kSecond;
    const Nanos stop = random() % 8 == 0 ? kSecond + static_cast<Nanos>(random() % kSecond) : 0;
    digests.push_back({.start_unix_ns = start,
                       .duration_ns = time + stop,
                       .steps = 20,
                       .calls = 40,
                       .step_ns = time,
                       .stops = stop > 0 ? one_delay(stop, start + stop) : ringside_delays()});
    join_to(whole, digests.back());
  }
  const std::size_t most = 1 + random() % 100;
  join_digests(digests, most);
  CHECK(digests.size() == most);
  ringside_digest joined{};
  for (const ringside_digest& digest : digests) join_to(joined, digest);
  CHECK(std::tie(joined.duration_ns, joined.steps, joined.step_ns, joined.stops.total_ns,
                 joined.stops.longest_end_unix_ns) == std::tie(whole.duration_ns, whole.steps, whole.step_ns,
                                                               whole.stops.total_ns,
                                                               whole.stops.longest_end_unix_ns));
}
