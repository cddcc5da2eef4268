// Ties a post to the proxy step that made it. NCCL reports a state just before it calls the network
// plugin and another just after, but the plugin may post other work in between, and the step's own later.
#pragma once

#include "plugin/capture/capture.h"

namespace ringside::fabric {

struct StepPost {
  Handle handle;
  std::uint64_t context, bytes;  // without a header
  std::uint32_t domain;
  FabricCall call;
};

// The thread is about to hand this step to the network.
void begin_step_posts(Capture& capture, ThreadState& thread, Handle step);

// These three are for a thread that serves NCCL. False for a control message that was refused before.
bool carries_payload(std::uint64_t context, FabricCall call);
void note_post(const StepPost& post);
void note_refusal(const StepPost& post);

// Ties the sends and writes since then, if they add up to the step's bytes and can be no other step's.
void tie_sends(Capture& capture, ThreadState& thread, Handle step, std::uint64_t bytes);
// Ties the one tagged receive since then, or else the control message that tells the sender where to write.
void tie_receive(Capture& capture, ThreadState& thread, Handle step);

}  // namespace ringside::fabric
