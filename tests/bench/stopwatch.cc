// Passes every callback on to the plugin in STOPWATCH_PLUGIN, and reads the clock in each. At the end it
// writes a line for each step to stopwatch-PID.txt: seq, channel, whether it sends, index, and its three
// waits in ns.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "abi.h"

namespace {

struct Watched {
  std::uint64_t seq = 0;
  int channel = 0, sends = 0, index = -1;
  std::array<long, 4> times{};
};

Plugin inner;
std::mutex mutex;
auto& open_events = *new std::unordered_map<void*, Watched>;
auto& ended_steps = *new std::vector<Watched>;

long now() { return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

int init(void** context, std::uint64_t id, int* mask, const char* name, int nodes, int ranks, int rank,
         Logger log) {
  void* library = dlopen(std::getenv("STOPWATCH_PLUGIN"), RTLD_NOW);
  inner = *static_cast<Plugin*>(dlsym(library, "ncclProfiler_v5"));
  ended_steps.reserve(1 << 16);
  return inner.init(context, id, mask, name, nodes, ranks, rank, log);
}

int start(void* context, void** handle, Descriptor* event) {
  const long time = now();
  const int result = inner.start(context, handle, event);
  if (event->type != kColl && event->type != kProxyOp && event->type != kProxyStep) return result;
  const std::lock_guard lock(mutex);
  Watched watched = event->type == kColl ? Watched{event->coll.seq} : open_events[event->parent];
  if (event->type == kProxyOp) watched = {watched.seq, event->op.channel, event->op.is_send};
  if (event->type == kProxyStep)
    watched = {watched.seq, watched.channel, watched.sends, event->step.index, {time}};
  open_events[*handle] = watched;
  return result;
}

int state(void* handle, int which, std::uint64_t* value) {
  const long time = now();
  const int result = inner.state(handle, which, value);
  const bool ends_first = which == kSendPeerWait || which == kRecvFlushWait;
  if (!ends_first && which != kSendWait && which != kRecvGpuWait) return result;
  const std::lock_guard lock(mutex);
  if (long& mark = open_events[handle].times[ends_first ? 1 : 2]; mark == 0) mark = time;
  return result;
}

int stop(void* handle) {
  const long time = now();
  const int result = inner.stop(handle);
  const std::lock_guard lock(mutex);
  if (const auto found = open_events.find(handle); found != open_events.end() && found->second.index >= 0) {
    ended_steps.emplace_back(found->second).times[3] = time;
    open_events.erase(found);
  }
  return result;
}

int finalize(void* context) {
  std::unique_lock lock(mutex);
  std::ofstream file("stopwatch-" + std::to_string(getpid()) + ".txt");
  for (const auto& [seq, channel, sends, index, times] : ended_steps)
    file << seq << ' ' << channel << ' ' << sends << ' ' << index << ' ' << times[1] - times[0] << ' '
         << times[2] - times[1] << ' ' << times[3] - times[2] << '\n';
  lock.unlock();
  return inner.finalize(context);
}

}  // namespace

extern "C" {
[[gnu::visibility("default")]] constinit Plugin ncclProfiler_v5{"stopwatch", init,  start,
                                                                stop,        state, finalize};
}
