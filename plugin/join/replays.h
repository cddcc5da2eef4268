// NCCL gives a graph's replayed collectives no numbers of their own, and reports one only on the ranks where
// it has network work. So each is counted apart, and numbered by its place in the capture.
#pragma once

#include <optional>
#include <unordered_map>
#include <utility>

#include "plugin/capture/handle.h"
#include "plugin/join/communicators.h"

namespace ringside {

class Replays {
 public:
  void on_capture(Handle call, Numbering& numbering) {
    if (calls_.size() < kMostCalls) calls_[call] = {numbering.captured_calls};
    ++numbering.captured_calls;
  }

  // Counts from 1 for each seq. Empty if the call is not known.
  std::optional<std::uint32_t> next(Handle call, std::uint64_t seq, const Numbering& numbering) {
    const auto found = calls_.find(call);
    if (found == calls_.end()) return std::nullopt;
    Call& captured = found->second;
    if (std::exchange(captured.seq, seq) != seq) captured.replays = 0;
    return captured.replays++ * numbering.captured_calls + captured.place + 1;
  }

 private:
  static constexpr std::size_t kMostCalls = 1 << 16;

  struct Call {
    std::uint32_t place, replays = 0;
    std::uint64_t seq = 0;
  };
  std::unordered_map<Handle, Call> calls_;
};

}  // namespace ringside
