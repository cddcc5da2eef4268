// Plays the recording of a real job into any plugin that exports ABI v5, and prints the cost as JSON:
//   training-bench PLUGIN RECORDING
#include <iostream>
#include <thread>

#include "tests/driver/recording.h"

namespace {

double cpu_seconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

double cpu_of_other_threads() {
  return cpu_seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_seconds(CLOCK_THREAD_CPUTIME_ID);
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace driver;
  using Seconds = std::chrono::duration<double>;
  if (argc != 3) throw std::runtime_error("usage: training-bench PLUGIN RECORDING");
  const std::vector<json> lines = read_recording(argv[2]);
  const auto is = [](const char* callback) {
    return [=](const json& line) { return line.at("cb") == callback; };
  };
  const auto first = std::ranges::find_if(lines, is("start")),
             last = std::find_if(first, lines.end(), is("finalize"));
  if (first == last) throw std::runtime_error("it has no event");

  Replay replay(argv[1], /*abi=*/5);
  std::for_each(lines.begin(), first, [&](const json& line) { replay.play(line); });
  const double before = cpu_of_other_threads();
  const auto began = std::chrono::steady_clock::now();
  std::for_each(first, last, [&](const json& line) {
    std::this_thread::sleep_until(began + (time_of(line) - time_of(*first)));
    replay.play(line);
  });
  const double seconds = Seconds(std::chrono::steady_clock::now() - began).count();
  std::cout << json{{"calls_per_second", static_cast<double>(replay.calls) / seconds},
                    {"share_in_callbacks", Seconds(replay.time_in_calls).count() / seconds},
                    {"share_in_background", (cpu_of_other_threads() - before) / seconds}}
            << "\n";
  std::for_each(last, lines.end(), [&](const json& line) { replay.play(line); });
} catch (const std::exception& error) {
  std::cerr << "training-bench: " << error.what() << "\n";
  return 1;
}
