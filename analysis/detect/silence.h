// What a process's captures say of its life while another rank was stuck.
#pragma once

#include "analysis/detect/stuck_ops.h"
#include "analysis/job/clocks.h"

namespace ringside::analysis {

// It is stopped, as by a signal or a debugger, and that rank's process is not.
bool is_frozen(const Process& process, const StuckOp& stuck);
// Its map fell silent well before the wait's end. The ranks of a job that is killed for hanging are all dead,
// but they lived through the hang.
bool has_fallen_silent(const Process& process, const StuckOp& stuck, const Clocks& clocks);
bool has_record_of(const Process& process, const StuckOp& stuck, const Clocks& clocks);
// Whether its last record is from the later half of that wait.
bool was_heard_from_lately(const Process& process, const StuckOp& stuck, const Clocks& clocks);

}  // namespace ringside::analysis
