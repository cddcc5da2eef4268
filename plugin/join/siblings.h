// Works out whose a proxy operation is, when this process runs it for another (PXN).
#pragma once

#include "plugin/capture/clues.h"
#include "plugin/join/communicators.h"

namespace ringside {

// This process's own place in that communicator, or 0.
CommId own_comm_for(clue::SiblingsComm sibling, Communicators& comms);

// Gives `op` the identity of the sibling's task.
void adopt_for_sibling(Event& op, Handle task, CommState& comm);

}  // namespace ringside
