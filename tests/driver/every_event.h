#pragma once

#include "comm.h"

namespace driver {

// One event of every type that the plugin's version has, whatever the mask says.
inline void play_every_event(Comm& comm) {
  const LoadedPlugin& plugin = comm.plugin;
  const int version = plugin.version;
  void* ctrl = comm.start(comm.describe(kProxyCtrl));
  plugin.state(ctrl, kAppend, 0);
  plugin.state(ctrl, kAppendEnd, 4);
  plugin.stop(ctrl);

  void* task = comm.enqueue({.user_tag = 99});
  void* kernel = version >= 3 ? comm.start_kernel(task, 0, gpu_now()) : nullptr;
  const std::uint64_t phase_start = gpu_now();
  Transfer send = comm.transfer(task);
  void* step = send.post(0);
  send.ready(0);
  if (version >= 3) {
    // type, device, request, opcode and queue pair, length; then type, fd and direction, length
    const std::array<std::uint64_t, 5> ib{1, 3, 0, std::uint64_t{77} << 32, kStepBytes};
    const std::array<std::uint64_t, 3> socket{1, 12, 512};
    plugin.stop(comm.start(comm.describe(kNetPlugin, step).at(24, 0x10001L).at(32, ib.data())));
    plugin.stop(comm.start(comm.describe(kNetPlugin, step).at(24, 0x20001L).at(32, socket.data())));
  }
  send.pass_on(0);
  send.done(0);
  send.stop();
  comm.transfer(task, {.sends = false}).run();
  if (version >= 7) {
    void* phase = comm.start(
        comm.describe(kKernelPhase, kernel).at(24, '\0').at(25, '\1').at(32, "compute").at(40, phase_start));
    plugin.state(phase, kKernelPhaseStop, phase_start + 500);
    plugin.stop(phase);
  }
  if (kernel) comm.stop_kernel(kernel, gpu_now());

  const std::vector<void*> p2p =
      comm.enqueue_group({{.function = "Send", .peer = 1}, {.function = "Recv", .peer = 1}});
  comm.transfer(p2p[0]).run();
  comm.transfer(p2p[1], {.sends = false}).run();

  if (version < 6) return;
  const Task gather{.function = "AllGather", .count = 4096, .datatype = "ncclInt8", .seq = 2};
  void* copy = comm.start(copy_engine_descriptor(version, gather, comm.call(gather), comm.spec.rank));
  plugin.stop(comm.start(comm.describe(kCeSync, copy).at(24, true).at(28, comm.spec.ranks)));
  plugin.stop(comm.start(comm.describe(kCeBatch, copy).at(24, 2).at(32, 8192L).at(40, false)));
  plugin.stop(copy);
}

}  // namespace driver
