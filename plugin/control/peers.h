// A rank with no network work cannot see a hang, so the one that does tells the others on its host.
#pragma once

#include <vector>

#include "common/base/settings.h"
#include "common/control/protocol.h"

namespace ringside::control {

// Returns at once. `comms` has the hashes of this process's communicators, oldest first.
void tell_peers_of_hang(const Settings& settings, const ringside_process& process,
                        const std::vector<std::uint64_t>& comms);
// Without stamps no rank of a host sees a hang there, so one that has long been idle tells how far it got.
void tell_peers_of_calls(const Settings& settings, const ringside_process& process,
                         const std::vector<CallCount>& calls);

}  // namespace ringside::control
