#include "plugin/nccl/mask.h"

#include <algorithm>
#include <atomic>

#include "plugin/nccl/abi.h"
#include "plugin/nccl/threads_mask.h"

namespace ringside::nccl {
namespace {

// NCCL turns KernelCh on for KernelPhase, so that bit must not come alone.
int mask_for(EventSet set, int abi) {
  const auto bits = [set](EventSet kind, std::uint64_t types) { return set & kind ? types : 0; };
  const std::uint64_t mask =
      bits(events::kColl, kColl | kCeColl) | bits(events::kP2p, kP2p | (abi < 3 ? kColl : Type{})) |
      bits(events::kProxyOp, kProxyOp) | bits(events::kProxyStep, kProxyStep) |
      bits(events::kKernel, kKernelCh | bits(events::kKernelPhase, kKernelPhase)) |
      bits(events::kProxyCtrl, kProxyCtrl) | bits(events::kNet, kNetPlugin) |
      bits(events::kApi, kGroupApi | kCollApi | kP2pApi) | bits(events::kGroup, kGroup) |
      bits(events::kLaunch, kKernelLaunch) | bits(events::kCopyEngine, kCeSync | kCeBatch);
  return static_cast<int>(mask & types_of_version(abi));
}

// Relaxed, as NCCL reads it: nothing else is published through the mask.
void change(int* mask, int clear, int set) {
  constexpr int kFrozen = kKernelCh;
  std::atomic_ref(*mask).fetch_and(~(clear & ~kFrozen), std::memory_order_relaxed);
  std::atomic_ref(*mask).fetch_or(set & ~kFrozen, std::memory_order_relaxed);
}

}  // namespace

void ActivationMask::attach(CommId comm, int* mask, int abi) {
  const bool in_use =
      std::ranges::any_of(users_, [mask](const auto& user) { return user.second.mask == mask; });
  users_[comm] = {mask, abi};
  if (in_use)
    change(mask, 0, mask_for(wanted_, abi));
  else
    std::atomic_ref(*mask).store(mask_for(wanted_, abi), std::memory_order_relaxed);
}

void ActivationMask::detach(CommId comm) { users_.erase(comm); }

void ActivationMask::end_kernel_events(void** starting_group) {
  ended_ = events::kKernel | events::kKernelPhase;
  wanted_ &= ~ended_;
  constexpr int kBits = kKernelCh | kKernelPhase;
  for (const auto& [comm, user] : users_) {
    const int before = std::atomic_ref(*user.mask).fetch_and(~kBits, std::memory_order_relaxed);
    if (int* copy = threads_copy_of(user.mask, before, starting_group)) *copy &= ~kBits;
  }
}

void ActivationMask::want(EventSet events) {
  events &= ~ended_;
  if (events == wanted_) return;
  for (const auto& [comm, user] : users_) {
    const int before = mask_for(wanted_, user.abi), after = mask_for(events, user.abi);
    change(user.mask, before & ~after, after & ~before);
  }
  wanted_ = events;
}

}  // namespace ringside::nccl
