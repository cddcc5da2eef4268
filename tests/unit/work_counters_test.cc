// A model of NCCL's ring of stamps on one channel, with items that only the GPU counts.
#include "plugin/join/work_counters.h"

#include <map>
#include <random>

#include "tests/catch/catch.h"

using namespace ringside;

namespace {

constexpr Nanos kGpuClockAhead = 1'000'000 * kSecond;
constexpr std::size_t kRingSlots = 64;

struct Program {
  bool hides_broadcasts;  // or else sends to self
  std::size_t items, hidden_every, hidden_until, waits_every;
};

struct RunItem {
  bool is_hidden;
  Nanos call, start, end;
};

std::vector<RunItem> run_on_gpu(const Program& program, std::mt19937& random) {
  std::uniform_int_distribution<Nanos> compute(kMillisecond / 2, 3 * kMillisecond), work(10'000, 400'000);
  std::vector<RunItem> items;
  Nanos host = kSecond, gpu = kSecond;
  for (std::size_t index = 0; index < program.items; ++index) {
    host = (index % program.waits_every == 0 ? gpu : host) + 50 * kMicrosecond;
    const Nanos start = std::max(gpu, host) + compute(random);
    gpu = start + work(random);
    items.push_back({index % program.hidden_every == 0 && index < program.hidden_until, host, start, gpu});
  }
  return items;
}

struct SlotReading {
  std::size_t item;
  Nanos seen;
};

// The host polls its own slot from `since`, until that has an item of its own number or a later one.
std::optional<SlotReading> poll_slot(const std::vector<RunItem>& items, const Program& program,
                                     std::size_t number, Nanos since) {
  std::optional<SlotReading> found;
  for (std::size_t item = number; item < items.size(); item += kRingSlots) {
    if (items[item].is_hidden && program.hides_broadcasts) continue;
    if (found && items[item].end > since) break;
    found = {item, std::max(since, items[item].end) + 5 * kMicrosecond};
  }
  return found;
}

struct Recovery {
  std::size_t right = 0, wrong = 0, profiled = 0;
  bool is_lost = false;
};

Recovery recover(const Program& program, unsigned seed) {
  std::mt19937 random(seed);
  const std::vector<RunItem> items = run_on_gpu(program, random);
  WorkCounters counters(0);
  GpuClock clock;
  clock.accept({kGpuClockAhead, kGpuClockAhead, 0, kMicrosecond, kMicrosecond});
  const Communicator comm{.rank = 0, .ranks = 2, .nodes = 1};
  Recovery recovery;
  std::multimap<Nanos, std::function<void()>> callbacks;
  for (std::size_t index = 0; index < items.size(); ++index) {
    Event task{
        .kind = Kind::kColl, .function = Name::kAllReduce, .task = index + 1, .origin = items[index].call};
    task.task_facts = {.channels = 1};
    if (items[index].is_hidden) {
      callbacks.emplace(task.origin, [&, task] {
        program.hides_broadcasts ? counters.add_unprofiled_broadcast(task.origin)
                                 : counters.add_send_to_self(task);
      });
      continue;
    }
    callbacks.emplace(task.origin, [&, task] { counters.add_task(task, /*shares_launch=*/false, comm); });
    const auto reading = poll_slot(items, program, recovery.profiled++, task.origin);
    if (!reading) continue;
    const auto stamp = [](Nanos time) { return static_cast<std::uint64_t>(time + kGpuClockAhead); };
    const KernelSighting sighting{stamp(items[reading->item].start), stamp(items[reading->item].end), 0,
                                  reading->seen, reading->seen};
    callbacks.emplace(reading->seen, [&, task, sighting] { counters.on_stop(task.task, 0, sighting); });
  }
  std::vector<WorkCounters::Outcome> outcomes;
  for (const auto& [time, callback] : callbacks) {
    callback();
    counters.match(clock, outcomes);
  }
  for (const WorkCounters::Outcome& outcome : outcomes) {
    if (outcome.start_stamp == 0) continue;
    const Nanos error =
        static_cast<Nanos>(outcome.start_stamp) + outcome.offset - items[outcome.task - 1].start;
    ++(std::abs(error) < 200 * kMicrosecond ? recovery.right : recovery.wrong);
  }
  recovery.is_lost = counters.is_lost();
  return recovery;
}

}  // namespace

TEST_CASE("after a few hidden items every stamp is recovered, however far the host runs ahead") {
  const Program program{GENERATE(true, false), 2000, 5, 40, GENERATE(as<std::size_t>(), 7, 50, 900)};
  CAPTURE(program.hides_broadcasts, program.waits_every);
  const Recovery recovery = recover(program, 1);
  CHECK(recovery.wrong == 0);
  CHECK(recovery.right >= recovery.profiled - 8);  // no later task comes to report the last
}

TEST_CASE("with a hidden item in each step, most stamps are recovered if the host waits for its steps") {
  const std::size_t step = GENERATE(as<std::size_t>(), 7, 13, 25);
  const Program program{GENERATE(true, false), 6000, step, 6000, step};
  CAPTURE(program.hides_broadcasts, step);
  const Recovery recovery = recover(program, 2);
  CHECK_FALSE(recovery.is_lost);
  CHECK(recovery.wrong == 0);
  CHECK(recovery.right > recovery.profiled * 2 / 3);
}

TEST_CASE("a stamp is never given to another task") {
  std::size_t lost = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const Program program{random() % 2 == 0, 1500, 2 + random() % 30, random() % 1500, 1 + random() % 200};
    CAPTURE(seed);
    const Recovery recovery = recover(program, seed);
    CHECK(recovery.wrong == 0);
    lost += recovery.is_lost ? 1 : 0;
  }
  CHECK(lost > 0);
}

TEST_CASE("a channel that has only sends to self does not lose the count") {
  WorkCounters counters(0);
  GpuClock clock;
  std::vector<WorkCounters::Outcome> outcomes;
  Event send;
  send.task_facts = {.channels = 1};
  for (int count = 0; count < 10'000; ++count) {
    counters.add_send_to_self(send);
    counters.match(clock, outcomes);
  }
  CHECK_FALSE(counters.is_lost());
}
