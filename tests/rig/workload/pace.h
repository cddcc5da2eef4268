// How long one rank's host and GPU take over their own work, with the faults that the options ask for.
#pragma once

#include <random>

#include "options.h"

class Pace {
 public:
  Pace(const Options& options, int rank, int ranks);

  void beginIteration(long iteration);
  bool isMeasuring() const { return options_.measureFault && iteration_ < options_.faultFrom; }
  bool isFaulty() const { return faulty_; }
  // A fault can delay a rank in the next iteration, so the first after each switch is not timed.
  bool hasJustSwitched() const { return iteration_ % iterationsBetweenSwitches == 0; }

  // All in microseconds.
  long warmUpDelay();
  long hostDelay() { return options_.slowGpu ? 0 : delay(); }
  long gpuTime(double compute);

 private:
  static constexpr long iterationsBetweenSwitches = 3;

  long delay();
  double drawLoad();

  const Options& options_;
  const int rank_, ranks_;
  std::mt19937 common_, own_;  // the first is the same on every rank
  long iteration_ = 0;
  double load_ = 1;
  bool faulty_ = false, slow_ = false;
};
