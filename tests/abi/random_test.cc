// Random callbacks, legal and not, from many threads, among starts, stops and dumps.
#include <random>
#include <thread>

#include "tests/catch/catch.h"
#include "tests/catch/job.h"

using namespace driver;

namespace {

constexpr int kThreads = 6;

std::size_t operations_in(const Trace& trace) {
  std::size_t count = 0;
  for (const char* category : {"coll", "p2p", "proxy_op", "proxy_step", "kernel"})
    count += trace.count(category);
  return count;
}

// Counts each operation that it begins, whatever it then does with it.
class Monkey {
 public:
  Monkey(LoadedPlugin& plugin, unsigned seed) : comm(plugin, {.hash = seed, .ranks = 4}), random_(seed) {}

  void act() {
    switch (below(10)) {
      case 0:
      case 1: return enqueue();
      case 2:
      case 3: return transfer();
      case 4: return kernel();
      case 5: return step();
      case 6: return comm.plugin.stop(any_handle());
      default: return state();
    }
  }

  Comm comm;
  std::size_t offered = 0;
  bool sends_to_self = false;  // after which a kernel counts only for the task that wrote its stamps

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }
  void* keep(void* handle) { return handles_.at(below(handles_.size())) = handle; }
  void* any_handle() {
    return below(8) == 0 ? reinterpret_cast<void*>(random_()) : handles_.at(below(handles_.size()));
  }

  void enqueue() {
    const char* function = std::array{"AllReduce", "Broadcast", "Send", "Recv"}.at(below(4));
    last_task_ = keep(comm.enqueue({.function = function,
                                    .count = random_() >> below(64),
                                    .peer = sends_to_self ? below(4) : 1 + below(3),
                                    .channels = static_cast<std::uint8_t>(below(3))}));
    ++offered;
  }

  void transfer() {
    const int steps = below(12);
    Transfer transfer =
        comm.transfer(below(4) ? last_task_ : any_handle(), {below(2) == 0, steps, below(256), below(9) - 1});
    keep(transfer.handle);
    ++offered;
    if (below(8) == 0) return;
    transfer.run(random_() >> below(64));
    offered += steps;
  }

  // Each has a new index, so none is taken for a declined receive.
  void step() {
    keep(comm.start(step_descriptor(comm.plugin.version, any_handle(), 0, ++next_index_)));
    ++offered;
  }

  void kernel() {
    if (comm.plugin.version < 3) return;
    void* kernel = keep(comm.start_kernel(below(4) ? last_task_ : any_handle(), below(256),
                                          below(2) ? gpu_now() : random_()));
    ++offered;
    if (below(4)) comm.stop_kernel(kernel, below(2) ? gpu_now() : random_());
  }

  void state() {
    const auto value = below(4) ? std::optional(random_()) : std::nullopt;
    comm.plugin.state(any_handle(), below(40) - 4, value, below(20) - 2);
  }

  std::mt19937_64 random_;
  std::array<void*, 32> handles_{};
  void* last_task_ = nullptr;
  int next_index_ = 100;
};

}  // namespace

TEST_CASE("whatever the callbacks, every file parses, and written plus dropped equals offered", "[heavy]") {
  const unsigned seed = GENERATE(range(1U, 8U));
  CAPTURE(seed);
  Job job(static_cast<int>(seed), kGpuTiming);
  std::vector<std::unique_ptr<Monkey>> monkeys;
  monkeys.reserve(kThreads);
  for (unsigned i = 0; i < kThreads; ++i)
    monkeys.push_back(std::make_unique<Monkey>(job.plugin, seed * 100 + i));
  const auto let_loose = [&](const auto& meanwhile) {
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (const auto& monkey : monkeys)
      threads.emplace_back([&monkey] {
        for (int i = 0; i < (kSlowdown == 1 ? 400 : 80); ++i) {
          monkey->act();
          if (i % 20 == 0) sleep_ms(1);
        }
      });
    meanwhile();
    for (std::thread& thread : threads) thread.join();
  };

  job.start();
  let_loose([&] { RINGSIDE(job.plugin, dump)(nullptr); });
  const Trace whole = job.stop(1);
  std::size_t offered = 0;
  for (const auto& monkey : monkeys) offered += monkey->offered;
  CHECK(operations_in(whole) + std::stoul(whole.metadata.at("dropped_events")) == offered);

  for (const auto& monkey : monkeys) monkey->sends_to_self = true;
  let_loose([&] {
    for (int round = 0; round < 3; ++round) {
      RINGSIDE(job.plugin, trace_start)(nullptr);
      const ringside_stop_options soon{.size = sizeof soon, .timeout_ms = 1};
      RINGSIDE(job.plugin, trace_stop)(&soon);
    }
  });
  CHECK(job.scratch.outputs().size() == 5);
  for (const auto& path : job.scratch.outputs()) CHECK_NOTHROW(Trace(path));
}
