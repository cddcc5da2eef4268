// Mirrors NCCL's events into NVTX, on the thread that reports them. See docs/gpu-tools.md.
#pragma once

#include "common/base/settings.h"
#include "common/model/event.h"
#include "plugin/capture/handle.h"

namespace ringside::nvtx {

// Before any of the rest. Throws std::system_error.
void prepare(NvtxDomains domains);
void add_communicator(const Communicator& comm);

void begin_task(CommId comm, Handle task, Name function, std::uint64_t bytes) noexcept;
void begin_op(CommId comm, Handle op, Handle task, std::uint8_t channel, bool sends) noexcept;
void begin_step(Handle step, std::int32_t index) noexcept;

// A step begins to wait for this. Repeats are ignored.
void mark_wait(Handle step, Wait wait, std::optional<std::uint64_t> bytes) noexcept;
// Takes any event. One that another thread began is left for that thread to end.
void end(Handle event) noexcept;

}  // namespace ringside::nvtx
