#include "plugin/sample/sampler.h"

#include <cmath>
#include <random>

#include "tests/catch/catch.h"

using namespace ringside;

namespace {

constexpr std::uint32_t kWeight = 100;

Event step_of(Nanos duration, std::uint64_t bytes = 4096) {
  Event event{.kind = Kind::kProxyStep};
  event.end = duration;
  event.bytes = bytes;
  return event;
}

// The ratio of estimate to truth over many seeds, which must be 1 within four standard errors.
class Ratios {
 public:
  void add(double estimate, double truth) { ratios_.push_back(estimate / truth); }

  void check_unbiased() const {
    const auto count = static_cast<double>(ratios_.size());
    double mean = 0, variance = 0;
    for (const double ratio : ratios_) mean += ratio / count;
    for (const double ratio : ratios_) variance += (ratio - mean) * (ratio - mean) / (count - 1);
    const double error = std::sqrt(variance / count);
    CHECK(std::abs(mean - 1) < 4 * error);
    CHECK(error < 0.015);  // or the check above would prove little
  }

 private:
  std::vector<double> ratios_;
};

Event load_event(const std::string& load, int index, std::mt19937_64& random) {
  if (load == "steady") return step_of(10'000);
  if (load == "periodic") return index % kWeight == 0 ? step_of(100'000, 1 << 16) : step_of(10'000);
  if (load == "periodic stalls") return step_of(index % kWeight == 7 ? 900'000 : 10'000);
  if (load == "slowing down") return step_of(10'000 << (index / 2500));
  const double uniform = static_cast<double>((random() >> 11) + 1) * 0x1p-53;
  return step_of(static_cast<Nanos>(10'000 / std::pow(uniform, 1 / 1.2)));  // Pareto, of infinite variance
}

}  // namespace

TEST_CASE("weighted counts, bytes and time are unbiased", "[one-thread]") {
  const std::string load = GENERATE("steady", "periodic", "periodic stalls", "heavy-tailed", "slowing down");
  CAPTURE(load);
  std::array<Ratios, 3> ratios;
  for (unsigned seed = 0; seed < 100; ++seed) {
    Sampler sampler(kWeight, mix(seed));
    std::mt19937_64 random(seed);
    std::array<double, 3> estimate{}, truth{};
    for (int i = 0; i < 20'000; ++i) {
      const Event event = load_event(load, i, random);
      const double weight = sampler.draw(event, {});
      const std::array values{1.0, static_cast<double>(event.bytes), static_cast<double>(event.duration())};
      for (std::size_t k = 0; k < 3; ++k) truth[k] += values[k], estimate[k] += weight * values[k];
    }
    for (std::size_t k = 0; k < 3; ++k) ratios[k].add(estimate[k], truth[k]);
  }
  for (const Ratios& measure : ratios) measure.check_unbiased();
}

TEST_CASE("a rare stall is always kept, with weight 1, even among merely slow events") {
  Sampler sampler(kWeight, 1);
  int stalls_kept = 0;
  for (int i = 1; i <= 500'000; ++i) {
    const bool stall = i % 5000 == 0;
    const std::uint32_t weight = sampler.draw(step_of(stall         ? 5'000'000
                                                      : i % 20 == 0 ? 200'000
                                                                    : 10'000),
                                              {});
    stalls_kept += stall && weight == 1;
  }
  CHECK(stalls_kept == 100);
}

TEST_CASE("slow events can at most double the number of samples") {
  Sampler sampler(kWeight, 2);
  int kept = 0;
  for (int i = 0; i < 1'000'000; ++i)
    kept += sampler.draw(step_of(i % 5 == 4 ? 50'000'000 : 10'000), {}) != 0;
  CHECK(kept > 15'000);
  CHECK(kept < 20'800);
}

TEST_CASE("collectives are chosen by identity alone, evenly over any period") {
  Sampler here(kWeight, 1), there(kWeight, 2);
  const Communicator comm{.hash = 0x1234};
  std::array<double, 4> by_phase{};
  int disagreements = 0;
  for (std::uint64_t seq = 0; seq < 400'000; ++seq) {
    Event event{.kind = Kind::kColl, .function = Name::kAllReduce, .seq = seq};
    const std::uint32_t weight = here.draw(event, comm);
    event.rank = 5;
    event.end = static_cast<Nanos>(seq);
    disagreements += there.draw(event, comm) != weight;
    by_phase.at(seq % 4) += weight;
  }
  CHECK(disagreements == 0);
  for (const double estimate : by_phase) CHECK(estimate == Approx(100'000).epsilon(0.12));
}

TEST_CASE("weight 1 keeps everything, and weight 0 nothing") {
  const std::uint32_t weight = GENERATE(0, 1);
  Sampler sampler(weight, 3);
  std::uint32_t total = 0;
  for (int i = 0; i < 1000; ++i)
    total += sampler.draw(step_of(i % 9 ? 10 : 1'000'000), {}) +
             sampler.draw(Event{.seq = static_cast<std::uint64_t>(i)}, {});
  CHECK(total == 2000 * weight);
}
