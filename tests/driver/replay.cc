// Plays a recording of real NCCL (see tests/rig/README.md) into a plugin, at its own pace, inside a trace:
//   replay PLUGIN RECORDING
#include <ringside/ringside.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "comm.h"

namespace {

using namespace driver;
using nlohmann::json;

// Each is at the position of its bit, or of its number.
constexpr std::array<std::string_view, 12> kTypes{"Group",     "Coll",      "P2p",      "ProxyOp",
                                                  "ProxyStep", "ProxyCtrl", "KernelCh", "NetPlugin",
                                                  "GroupApi",  "CollApi",   "P2pApi",   "KernelLaunch"};
constexpr std::array<std::string_view, 25> kStates{"SendPosted",      "SendRemFifoWait",
                                                   "SendTransmitted", "SendDone",
                                                   "RecvPosted",      "RecvReceived",
                                                   "RecvTransmitted", "RecvDone",
                                                   "SendGPUWait",     "SendWait",
                                                   "RecvWait",        "RecvFlushWait",
                                                   "RecvGPUWait",     "Idle",
                                                   "Active",          "Sleep",
                                                   "Wakeup",          "Append",
                                                   "AppendEnd",       "InProgress",
                                                   "SendPeerWait",    "NetPluginUpdate",
                                                   "KernelChStop",    "GroupStartApiStop",
                                                   "GroupEndApiStart"};

int position(const auto& names, const json& name) {
  return std::ranges::find(names, name.get<std::string>()) - names.begin();
}

class Replay {
 public:
  Replay(const std::string& path, const json& init) : plugin(path, init.at("abi")) { play(init); }

  void play(const json& line) {
    const std::string callback = line.at("cb");
    void*& handle = handles_[line.value("id", -1)];
    void*& context = contexts_[line.value("ctx", -1)];
    if (callback == "init")
      context =
          plugin.init({hash(line), line.value("rank", 0), line.value("nRanks", 0), line.value("nNodes", 0)});
    if (callback == "start") handle = plugin.start(context, describe(line));
    if (callback == "stop" && handle) plugin.stop(handle);
    if (callback == "state" && handle)
      plugin.state(handle, position(kStates, line.at("state")), argument(line), line.value("steps", 0));
    if (callback == "finalize") plugin.finalize(context);
  }

  LoadedPlugin plugin;

 private:
  static std::uint64_t hash(const json& line) { return std::stoull(line.value("commId", "0"), nullptr, 16); }

  static std::optional<std::uint64_t> argument(const json& line) {
    for (const char* key : {"transSize", "pTimer", "appendedProxyOps"})
      if (line.contains(key)) return line[key];
    return std::nullopt;
  }

  const char* text(const json& line, const char* key) {
    return strings_.insert(line.value(key, "")).first->c_str();
  }

  Descriptor describe(const json& line) {
    const int version = plugin.version, rank = line.at("rank");
    void* parent = handles_[line.at("parent")];
    const Task task{text(line, "func"),
                    line.value("count", 0UL),
                    text(line, "datatype"),
                    line.value("peer", line.value("root", 0)),
                    line.value("nChannels", std::uint8_t{0}),
                    text(line, "algo"),
                    text(line, "proto"),
                    line.value("seqNumber", 0L)};
    switch (const std::uint64_t type = 1UL << position(kTypes, line.at("type"))) {
      case kColl:
      case kP2p:
        return task_descriptor(version, task, {hash(line), rank}, parent,
                               handles_[line.value("parentGroup", 0)]);
      case kCollApi:
      case kP2pApi: return call_descriptor(version, task, parent);
      case kGroupApi:
        return Descriptor(version, type, parent).at(24, false).at(28, line.value("groupDepth", 1));
      case kProxyOp:
        return op_descriptor(version, parent, rank, getpid(), line.at("channelId"), line.at("peer"),
                             line.at("nSteps"), line.at("isSend") != 0);
      case kProxyStep: return step_descriptor(version, parent, rank, line.at("step"));
      case kKernelCh:
        return kernel_descriptor(version, parent, line.at("channelId"), line.value("pTimer", 0UL));
      default: return {version, type, parent, rank};
    }
  }

  std::map<int, void*> contexts_, handles_;
  std::set<std::string> strings_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: replay PLUGIN RECORDING");
  std::ifstream file(argv[2]);
  std::vector<json> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(json::parse(line));
  const auto init = std::ranges::find_if(lines, [](const json& line) { return line.at("cb") == "init"; });
  if (init == lines.end()) throw std::runtime_error(std::string(argv[2]) + " is not a recording");

  Replay replay(argv[1], *init);
  if (RINGSIDE(replay.plugin, trace_start)(nullptr) != 0) throw std::runtime_error("cannot start a trace");
  const auto time_of = [](const json& line) { return std::chrono::nanoseconds(line.at("ns").get<long>()); };
  const auto zero = std::chrono::steady_clock::now() - time_of(*init);
  std::for_each(init + 1, lines.end(), [&](const json& line) {
    while (std::chrono::steady_clock::now() < zero + time_of(line)) std::this_thread::yield();
    replay.play(line);
  });
  return RINGSIDE(replay.plugin, trace_stop)(nullptr) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "replay: " << error.what() << "\n";
  return 1;
}
