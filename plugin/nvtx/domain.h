// An NVTX domain, with the strings and categories that it has been told of.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <atomic>
#include <optional>

#include "plugin/capture/op_slot.h"

namespace ringside::nvtx {

// A connection has a row for its operations and one for each step that can overlap.
struct Row {
  std::uint8_t channel;
  bool sends;
};

class Domain {
 public:
  explicit Domain(const std::string& name) : handle_(nvtxDomainCreateA(name.c_str())) {}

  nvtxRangeId_t begin_task(Name function, std::uint64_t bytes);
  nvtxRangeId_t begin_op(Row row, Name function, std::optional<std::uint64_t> bytes);
  nvtxRangeId_t begin_step(Row row, std::uint32_t lane);
  void mark_wait(Row row, std::uint32_t lane, Wait wait, std::optional<std::uint64_t> bytes);
  void end(nvtxRangeId_t range) const { nvtxDomainRangeEnd(handle_, range); }

 private:
  // Threads that race to tell the tool of something each do so, which harms nothing.
  struct Message {
    std::atomic<nvtxStringHandle_t> handle;
  };
  static constexpr std::uint32_t kRowsPerConnection = kLanes + 1, kFirstRow = 2;

  nvtxEventAttributes_t attributes(Message& message, std::string_view first, const char* second,
                                   std::uint32_t category, std::uint32_t colour,
                                   std::optional<std::uint64_t> bytes);
  void name_category(std::uint32_t category, const char* name);
  std::uint32_t category_of(Row row, std::optional<std::uint32_t> lane);

  nvtxDomainHandle_t handle_;
  std::array<Message, kMaxNames> tasks_{};
  std::array<std::array<Message, kMaxNames>, 2> ops_{};
  std::array<Message, 2> steps_{};
  std::array<Message, kTimedWaits> waits_{};
  std::array<std::atomic<bool>, kFirstRow + 256 * 2 * kRowsPerConnection> category_named_{};
};

}  // namespace ringside::nvtx
