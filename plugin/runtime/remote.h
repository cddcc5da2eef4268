// What a process does for those outside it: the commands on its control socket, and the agent.
#pragma once

#include "plugin/control/server.h"
#include "plugin/runtime/runtime.h"

namespace ringside {

control::Server::Handler control_handler(Runtime& runtime);

// Asks in the background until an agent gives a BPF map. Throws std::system_error if there is no thread.
void start_asking_agent(Runtime& runtime, const std::string& socket, const ringside_process& process);

}  // namespace ringside
