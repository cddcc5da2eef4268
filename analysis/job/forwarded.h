// Under PXN a rank's sends are in the captures of the sibling that ran them. These give them back.
#pragma once

#include "analysis/job/job.h"

namespace ringside::analysis {

// Keeps a capture's forwarded work with its process.
void keep_forwarded(Capture& capture, Process& process);

// Moves what has ended to the ranks that it belongs to, as far as they are known, and marks what is open. The
// members' operations must be in order, and are left so.
void return_forwarded(Job& job);

}  // namespace ringside::analysis
