// The kinds of event that a user can ask for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ringside {

using EventSet = std::uint32_t;

namespace events {
constexpr EventSet kColl = 1 << 0, kP2p = 1 << 1, kProxyOp = 1 << 2, kProxyStep = 1 << 3, kKernel = 1 << 4,
                   kKernelPhase = 1 << 5, kProxyCtrl = 1 << 6, kNet = 1 << 7, kApi = 1 << 8, kGroup = 1 << 9,
                   kLaunch = 1 << 10, kCopyEngine = 1 << 11, kCupti = 1 << 12, kCuptiAll = 1 << 13;
constexpr EventSet kFromCupti = kCupti | kCuptiAll;
}  // namespace events

// The kinds that cannot be had beside `always`: kernel events are on for a process's life, or never.
constexpr EventSet unavailable_beside(EventSet always) {
  return always & events::kKernel ? 0 : events::kKernel | events::kKernelPhase;
}

// Adds the kinds that those in `set` hang from.
EventSet with_ancestors(EventSet set);

// Names apart by commas or spaces, in any case, with or without underscores; also "all" and "none".
std::optional<EventSet> parse_event_set(std::string_view text);
std::string event_set_text(EventSet set);
// For messages: what parse_event_set takes.
std::string event_set_syntax();

}  // namespace ringside
