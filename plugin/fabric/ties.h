// Ties a post to the proxy step that made it. NCCL reports a state just before it calls the network
// plugin and another just after, but the plugin may post other work in between.
#pragma once

#include "plugin/capture/capture.h"

namespace ringside::fabric {

struct StepPost {
  Handle handle;
  std::uint64_t context, bytes;
  std::uint32_t domain;
  FabricCall call;
};

// The thread is about to hand this step to the network.
void begin_step_posts(ThreadState& thread, Handle step);
void note_post_in_step(ThreadState& thread, const StepPost& post);
// Ties the sends and writes since then, if they add up to the step's bytes.
void tie_sends(Capture& capture, ThreadState& thread, Handle step, std::uint64_t bytes);
// Ties the tagged receive since then, if there was just one.
void tie_receive(Capture& capture, ThreadState& thread, Handle step);

}  // namespace ringside::fabric
