// What keeps a step cheap: fewer reads of the clock, a table with no allocations, and a compact history.
#include <map>
#include <random>
#include <thread>

#include "plugin/capture/step_clock.h"
#include "plugin/collect/step_history.h"
#include "plugin/join/handle_table.h"
#include "tests/unit/rig.h"

namespace {

// With `longest` at its extremes, every gap is short or every gap is long, however busy the machine is.
int reuses_among(int gaps, StepClock& clock, Ticks longest) {
  clock.set_longest(longest);
  int reuses = 0;
  for (int gap = 0; gap < gaps; ++gap) {
    const Ticks before = clock.read();
    while (read_cycle_counter() == before) {
    }
    reuses += clock.reuse_or_read(StepClock::kOfSend) == before;
  }
  return reuses;
}

std::vector<Event> events_in(const StepChunks& chunks) {
  std::vector<Event> events;
  for (const auto& chunk : chunks)
    CHECK(unpack_steps(chunk->used(), [&](const Event& step) { events.push_back(step); }));
  return events;
}

// At 500,000 callbacks a second, in operations of 8 steps of which 8 are open at a time.
void add_busy_seconds(StepHistory& history, int seconds) {
  const Event op{.kind = Kind::kProxyOp};
  constexpr Nanos kApart = kSecond / 90'400;
  for (std::int64_t number = 0; number * kApart < seconds * kSecond; ++number) {
    const Nanos start = kSecond + number * kApart;
    const auto index = static_cast<std::int32_t>(number / 8 % 8);
    history.add(1 + number / 64 * 8 + number % 8, op, {start, start + 60, 10, 20, 30, 4096, index});
  }
}

}  // namespace

TEST_CASE("a read of the clock is reused only after many short gaps, and soon no more after a long one") {
  constexpr Ticks kAllShort = ~Ticks{0}, kAllLong = 0;
  StepClock clock{};
  CHECK(reuses_among(1000, clock, kAllLong) == 0);
  CHECK(reuses_among(255, clock, kAllShort) == 0);
  CHECK(reuses_among(1000, clock, kAllShort) > 950);
  CHECK(reuses_among(1000, clock, kAllLong) <= 30);
  CHECK(reuses_among(255, clock, kAllShort) == 0);
  reuses_among(2, clock, kAllShort);
  const Ticks before = clock.read();
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
  clock.forget();
  CHECK(clock.reuse_or_read(StepClock::kOfSend) > before);
}

TEST_CASE("a handle table holds what a map holds, in the order of adding") {
  HandleTable<std::uint64_t> table;
  std::map<Handle, std::uint64_t> expected;
  std::mt19937_64 random(18);
  bool agrees = true;
  for (std::uint64_t turn = 1; turn < 50'000; ++turn) {
    const Handle handle = mix(1 + random() % 4000);
    const std::uint64_t* found = table.find(handle);
    agrees &= found ? *found == expected[handle] : !expected.contains(handle);
    if (found) {
      table.erase(handle);
      expected.erase(handle);
    } else {
      table.try_emplace(handle).first = expected[handle] = turn;
    }
  }
  CHECK(agrees);
  CHECK(table.size() == expected.size());
  CHECK(table.find(0) == nullptr);
  CHECK(std::is_sorted(table.begin(), table.end(),
                       [](auto& one, auto& other) { return one.second < other.second; }));
}

TEST_CASE("the history gives back each step that it takes as it was") {
  StepHistory history(kForever);
  std::mt19937_64 random(18);
  const auto of_any_size = [&](int bits) {
    return static_cast<Nanos>(random() >> (64 - bits) >> random() % bits);
  };
  std::vector<Event> taken;
  for (int turn = 0; turn < 10'000; ++turn) {
    const int number = static_cast<int>(random() % 40);
    Event op{.function = Name::kAllGather,
             .flags = number % 2 ? flag::kSend : flag::kForeign,
             .channel = static_cast<std::int16_t>(number),
             .comm = 3,
             .rank = 4,
             .peer = number + 1,
             .replay = 6,
             .task = 70U + number,
             .seq = 80U + number};
    op.transfer = {.pid = 9};
    Step step{.start = kSecond + of_any_size(34),
              .early = of_any_size(33),
              .middle = of_any_size(20),
              .late = of_any_size(20),
              .bytes = random() % 8 ? 4096U : 17U,
              .index = static_cast<std::int32_t>(of_any_size(18))};
    step.end = step.start + step.early + step.middle + step.late;
    if (history.add(1 + number, op, step)) taken.push_back(step.event(op));
  }
  const auto fields = [](const Event& step) {
    return std::tuple(step.function, step.flags, step.channel, step.comm, step.rank, step.peer, step.replay,
                      step.task, step.seq, step.start, step.end, step.bytes, step.waits, step.transfer.step,
                      step.transfer.pid);
  };
  CHECK((taken.size() > 9000 && taken.size() < 10'000));
  CHECK(std::ranges::equal(events_in(history.chunks(/*only_latest=*/false)), taken, {}, fields, fields));
}

TEST_CASE("the history holds its span of a busy job's steps, within its room") {
  const auto seconds_held = [](Nanos span, bool only_latest) {
    StepHistory history(span);
    add_busy_seconds(history, 6);
    const StepChunks chunks = history.chunks(only_latest);
    CHECK(chunks.size() * sizeof(StepChunk) < 15 << 20);
    return static_cast<double>(7 * kSecond - chunks.front()->earliest) / kSecond;
  };
  CHECK(seconds_held(5 * kSecond, false) == Approx(5.03).margin(0.03));
  CHECK(seconds_held(kForever, false) < 5.5);
  CHECK(seconds_held(kSecond, false) == Approx(1.03).margin(0.03));
  CHECK(seconds_held(0, false) == Approx(0.21).margin(0.03));
  CHECK(seconds_held(5 * kSecond, true) == Approx(0.2).margin(0.03));
}
