// NCCL copies the mask for a call before it says that the call is captured in a graph. If that one call kept
// its stamps, each replay would count once on the host and several times on the GPU, and up to NCCL 2.30 the
// communicator's destroy could wait for ever for a stamp.
#pragma once

namespace ringside::nccl {

// The calling thread's copy, which lies just before `group_handle`. Null unless both are in the thread-local
// storage of the library that has `mask`, and the copy holds `value`.
int* threads_copy_of(const int* mask, int value, void** group_handle);

}  // namespace ringside::nccl
