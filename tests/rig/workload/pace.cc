#include "pace.h"

#include <algorithm>
#include <utility>

Pace::Pace(const Options& options, int rank, int ranks)
    : options_(options),
      rank_(rank),
      ranks_(ranks),
      common_(options.seed),
      own_(options.seed * ranks + rank + 1) {}

void Pace::beginIteration(long iteration) {
  iteration_ = iteration;
  const bool due = iteration >= options_.faultFrom && iteration < options_.faultUntil &&
                   (iteration - options_.faultFrom) % options_.faultEvery == 0;
  faulty_ = isMeasuring() ? iteration / iterationsBetweenSwitches % 2
                          : due && std::bernoulli_distribution(options_.faultShare)(common_);
  slow_ = options_.moving ? std::uniform_int_distribution(0, ranks_ - 1)(common_) == rank_
                          : std::ranges::count(options_.slowRanks, rank_) > 0;
  load_ = drawLoad();
}

// As from compiling and filling caches: uneven among the ranks, and halved with each iteration.
long Pace::warmUpDelay() {
  constexpr long iterations = 3;
  if (iteration_ >= iterations) return 0;
  return std::uniform_int_distribution(0L, options_.warmUpMicroseconds)(own_) >> iteration_;
}

long Pace::gpuTime(double compute) {
  const double load = options_.jitterByStep ? load_ : drawLoad();
  return std::lround(static_cast<double>(options_.computeMicroseconds) * compute * load) +
         (options_.slowGpu ? delay() : 0);
}

long Pace::delay() {
  const bool slow = options_.once ? std::exchange(slow_, false) : slow_;
  return faulty_ && slow ? options_.slowMicroseconds : 0;
}

double Pace::drawLoad() { return std::max(1 + options_.jitter * std::normal_distribution()(own_), 0.0); }
