// Plays a recording of real NCCL into a plugin. tests/rig/README.md says how to make one.
#pragma once

#include <algorithm>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "comm.h"

namespace driver {

using nlohmann::json;

// From its first init on.
inline std::vector<json> read_recording(const std::string& path) {
  std::ifstream file(path);
  std::vector<json> lines;
  for (std::string text; std::getline(file, text);)
    if (json line = json::parse(text); !lines.empty() || line.at("cb") == "init")
      lines.push_back(std::move(line));
  if (lines.empty()) throw std::runtime_error(path + " is not a recording");
  return lines;
}

inline std::chrono::nanoseconds time_of(const json& line) {
  return std::chrono::nanoseconds(line.at("ns").get<long>());
}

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

inline int position(const auto& names, const json& name) {
  return std::ranges::find(names, name.get<std::string>()) - names.begin();
}

class Replay {
 public:
  Replay(const std::string& path, int abi) : plugin(path, abi) {}

  void play(const json& line) {
    const std::string callback = line.at("cb");
    void*& handle = handles_[line.value("id", -1)];
    void*& context = contexts_[line.value("ctx", -1)];
    if (callback == "init")
      context =
          plugin.init({hash(line), line.value("rank", 0), line.value("nRanks", 0), line.value("nNodes", 0)});
    if (callback == "start" && is_asked_for(line)) {
      const Descriptor descriptor = describe(line);
      timed([&] { handle = plugin.start(context, descriptor); });
    }
    if (callback == "stop" && handle) timed([&] { plugin.stop(handle); });
    if (callback == "state" && handle) {
      const int state = position(kStates, line.at("state")), steps = line.value("steps", 0);
      const std::optional<std::uint64_t> value = argument(line);
      timed([&] { plugin.state(handle, state, value, steps); });
    }
    if (callback == "finalize") plugin.finalize(context);
  }

  LoadedPlugin plugin;
  long calls = 0;
  std::chrono::nanoseconds time_in_calls{};  // with a read of the clock for each

 private:
  void timed(const auto& call) {
    const auto before = std::chrono::steady_clock::now();
    call();
    time_in_calls += std::chrono::steady_clock::now() - before;
    ++calls;
  }

  // The other types come with any of these, as their ancestors.
  bool is_asked_for(const json& line) const {
    const std::uint64_t type = 1UL << position(kTypes, line.at("type"));
    return !(type & (kProxyOp | kProxyStep | kProxyCtrl | kKernelCh | kKernelLaunch)) || (type & plugin.mask);
  }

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

}  // namespace driver
