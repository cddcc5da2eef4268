// What NCCL holds for an event or a communicator: a value that can be checked, never a pointer.
//
//   | process tag: 19 | type: 4 | marks: 3 | id: 38 |
//
// The tag's top bit is set, so no user-space address is a handle.
#pragma once

#include "common/model/event.h"

namespace ringside {

using Handle = std::uint64_t;

// Steps come first, so that the commonest test is against zero.
enum class HandleType : std::uint8_t {
  kStep,
  kOp,
  kContext,
  kApiGroup,
  kCall,
  kPlan,
  kTask,
  kKernel,
  kProxyCtrl,
  kDetail,
  kTicket,
};

// Handles that need no slot have an id like a task's, so thread_of() takes them too.

// A place in a table, modulo its size. A thread's handles come in a row, so they spread evenly.
constexpr std::uint64_t spread_of(Handle handle) {
  return (handle >> kThreadBits) + std::uint64_t{thread_of(handle)} * 613;
}

namespace handle {

constexpr unsigned kIdBits = kTaskIdBits, kTypeShift = 41, kTagShift = 45;
constexpr Handle kIdMask = (Handle{1} << kIdBits) - 1;

// Marks travel in the handle because NCCL may use it as a parent for as long as it likes.
constexpr Handle kLeftOut = Handle{1} << kIdBits;
constexpr Handle kCaptured = kLeftOut << 1;  // called while a CUDA graph was being captured
constexpr Handle kShown = kLeftOut << 2;     // a detail record began, so a stop must end it

constexpr Handle tag_from(std::uint64_t random) { return random << kTagShift | Handle{1} << 63; }
constexpr Handle make(Handle tag, HandleType type, std::uint64_t id) {
  return tag | static_cast<Handle>(type) << kTypeShift | (id & kIdMask);
}
constexpr HandleType type_of(Handle handle) { return static_cast<HandleType>(handle >> kTypeShift & 15); }
constexpr bool has_tag(Handle handle, Handle tag) { return (handle ^ tag) >> kTagShift == 0; }
constexpr bool is(Handle handle, Handle tag, HandleType type) {
  return (handle ^ make(tag, type, 0)) >> kTypeShift == 0;
}
// Of this process or another. A task's tag holds clues in place of the process, so this is its only check.
constexpr bool is_anyones(Handle handle, HandleType type) { return handle >> 63 && type_of(handle) == type; }

}  // namespace handle
}  // namespace ringside
