#include "analysis/observe/step_times.h"

#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("a step is found where one call comes several times in it", "[steps]") {
  const int calls = GENERATE(1, 3, 7);
  PretendJob pretend(2);
  const Nanos began = pretend.now();
  for (int step = 0; step < 20; ++step)
    pretend.run(1, {.host_delays = {{0, 30 * kMillisecond}}}).run(calls - 1);
  const Nanos step_time = (pretend.now() - began) / 20;
  const Job job = pretend.take_job();
  const StepTimes times = step_times(job);
  CHECK(times.steps.size() >= 18);
  for (const Period& step : times.steps) CHECK(step.length() == Approx(step_time).epsilon(0.01));
}

TEST_CASE("frequent evaluations that reduce only scalars do not set the steps", "[steps]") {
  const int epochs = GENERATE(4, 20);
  PretendJob pretend(2);
  const auto as_scalar = [](int /*rank*/, Event& task) { task.bytes = 8; };
  for (int epoch = 0; epoch < epochs; ++epoch) pretend.run(10).run(5, {.alter = as_scalar});
  const Job job = pretend.take_job();
  CHECK(std::ssize(step_times(job).steps) == 10 * epochs - 2);
}

TEST_CASE("the calls of an evaluation are not taken for steps", "[steps]") {
  PretendJob pretend(2);
  for (int epoch = 0; epoch < 3; ++epoch) pretend.run(40).run(6, {.function = Name::kAllGather});
  const Job job = pretend.take_job();
  CHECK(step_times(job).steps.size() == 3 * 40 - 2);
}
