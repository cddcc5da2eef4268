#include "comm.h"

#include <chrono>
#include <utility>

namespace driver {

std::uint64_t gpu_now(std::int64_t offset) {
  return std::chrono::steady_clock::now().time_since_epoch().count() + 1'500'000'000'000'000'000 + offset;
}

Transfer::Transfer(const LoadedPlugin& plugin, void* context, void* task, const Spec& spec)
    : handle(plugin.start(context, op_descriptor(plugin.version, task, spec.rank, spec.pid, spec.channel,
                                                 spec.peer, spec.steps, spec.sends))),
      plugin_(plugin),
      context_(context),
      spec_(spec) {
  if (plugin.version >= 4 && !spec.queued) plugin.state(handle, kInProgress, 0);
}

// `bytes` is what this state moves. Any other state carries a size that is left over.
void Transfer::tell(int step, State op_state, int step_state, std::uint64_t bytes) {
  void* step_handle = steps_.at(step % 8);
  if (plugin_.version >= 4) return plugin_.state(step_handle, step_state, bytes ? bytes : 123'456);
  const bool added_late = plugin_.version == 1 && spec_.sends;
  plugin_.state(handle, op_state, total_ + (added_late ? 0 : bytes), step + 1);
  total_ += bytes;
  if (step_state != kSendPeerWait) plugin_.state(step_handle, step_state);
}

void* Transfer::post(int step) {
  steps_.at(step % 8) = plugin_.start(context_, step_descriptor(plugin_.version, handle, spec_.rank, step));
  spec_.sends ? tell(step, kOpSendPosted, kSendGpuWait, 0) : tell(step, kOpRecvPosted, kRecvWait, 0);
  return steps_.at(step % 8);
}

void Transfer::ready(int step, std::uint64_t bytes) {
  spec_.sends ? tell(step, kOpSendRemFifoWait, kSendPeerWait, 0)
              : tell(step, kOpRecvReceived, kRecvFlushWait, bytes);
}

void Transfer::pass_on(int step, std::uint64_t bytes) {
  spec_.sends ? tell(step, kOpSendTransmitted, kSendWait, bytes)
              : tell(step, kOpRecvTransmitted, kRecvGpuWait, 0);
}

void Transfer::done(int step, bool with_stop) {
  if (with_stop) plugin_.stop(steps_.at(step % 8));
  if (plugin_.version < 4) plugin_.state(handle, spec_.sends ? kOpSendDone : kOpRecvDone, total_, step + 1);
}

void Transfer::run(std::uint64_t bytes) {
  for (int step = 0; step < spec_.steps && (plugin_.mask & (kProxyStep | kNetPlugin)); ++step) {
    post(step);
    ready(step, bytes);
    pass_on(step, bytes);
    done(step);
  }
  stop();
}

void Comm::finalize() {
  if (!std::exchange(finalized_, true)) plugin.finalize(context);
}

void* Comm::call(const Task& task) const {
  void* group = start(describe(kGroupApi).at(24, task.captured).at(28, 1));
  void* handle = start(call_descriptor(plugin.version, task, group));
  plugin.stop(handle);
  plugin.stop(group);
  return handle;
}

std::vector<void*> Comm::launch(std::vector<Task> tasks, const std::vector<void*>& calls) {
  void* plan = start(describe(kGroup));
  std::vector<void*> handles;
  for (Task& task : tasks) {
    if (task.seq < 0) task.seq = next_seq_[task.function]++;
    void* parent = plugin.version >= 5 ? calls.at(handles.size()) : plan;
    handles.push_back(start(task_descriptor(plugin.version, task, {spec.hash, spec.rank}, parent, plan)));
  }
  for (void* handle : handles) plugin.stop(handle);
  plugin.stop(plan);
  return handles;
}

std::vector<void*> Comm::enqueue_group(const std::vector<Task>& tasks) {
  if (plugin.version < 5) return launch(tasks, {});
  void* group = start(describe(kGroupApi).at(24, false).at(28, 1));
  plugin.state(group, kGroupStartApiStop);
  std::vector<void*> calls;
  for (const Task& task : tasks)
    plugin.stop(calls.emplace_back(start(call_descriptor(plugin.version, task, group))));
  plugin.state(group, kGroupEndApiStart);
  if (plugin.mask & kKernelLaunch) plugin.stop(start(describe(kKernelLaunch, group)));
  std::vector<void*> handles = launch(tasks, calls);
  plugin.stop(group);
  return handles;
}

Transfer Comm::transfer(void* task, Transfer::Spec how) const {
  how.rank = spec.rank;
  return {plugin, context, task, how};
}

void* Comm::start_kernel(void* task, int channel, std::uint64_t stamp) const {
  return start(kernel_descriptor(plugin.version, task, channel, stamp));
}

void Comm::stop_kernel(void* kernel, std::uint64_t stamp) const {
  if (plugin.version >= 4) plugin.state(kernel, kKernelChStop, stamp);
  plugin.stop(kernel);
}

void Comm::progress(void* task, int channels, int steps) const {
  const int mask = plugin.mask, peer = (spec.rank + 1) % spec.ranks;
  for (int channel = 0; channel < channels; ++channel) {
    void* kernel = mask & kKernelCh ? start_kernel(task, channel, gpu_now()) : nullptr;
    if (mask & (kProxyOp | kProxyStep | kNetPlugin)) {
      Transfer send = transfer(task, {true, steps, channel, peer}),
               receive = transfer(task, {false, steps, channel, peer});
      send.run();
      receive.run();
    }
    if (kernel) stop_kernel(kernel, gpu_now());
  }
}

void Comm::all_reduce(int channels, int steps) {
  progress(enqueue({.channels = static_cast<std::uint8_t>(channels)}), channels, steps);
}

}  // namespace driver
