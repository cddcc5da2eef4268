// The callbacks that are off the quick paths.
#pragma once

#include "plugin/capture/capture.h"
#include "plugin/nccl/abi.h"

namespace ringside::nccl {

Result start_step_slowly(Capture& capture, Handle op, std::int32_t index, void** handle) noexcept;
Result record_state_slowly(Capture& capture, Handle event, int state, const void* argument,
                           bool early_abi) noexcept;
Result stop_slowly(Capture& capture, Handle event, bool early_abi) noexcept;

}  // namespace ringside::nccl
