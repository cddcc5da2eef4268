// Plays a recording of real NCCL into a plugin, at its own pace, inside a trace:
//   replay PLUGIN RECORDING
#include <ringside/ringside.h>

#include <iostream>
#include <thread>

#include "recording.h"

int main(int argc, char** argv) try {
  using namespace driver;
  if (argc != 3) throw std::runtime_error("usage: replay PLUGIN RECORDING");
  const std::vector<json> lines = read_recording(argv[2]);
  Replay replay(argv[1], lines.front().at("abi"));
  replay.play(lines.front());
  if (RINGSIDE(replay.plugin, trace_start)(nullptr) != 0) throw std::runtime_error("cannot start a trace");
  const auto zero = std::chrono::steady_clock::now() - time_of(lines.front());
  std::for_each(lines.begin() + 1, lines.end(), [&](const json& line) {
    while (std::chrono::steady_clock::now() < zero + time_of(line)) std::this_thread::yield();
    replay.play(line);
  });
  return RINGSIDE(replay.plugin, trace_stop)(nullptr) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "replay: " << error.what() << "\n";
  return 1;
}
