// What the suspects of a crash or a hang left behind: an exception, an exit status, NCCL's error.
#include "analysis/detect/rank_ends.h"
#include "analysis/detect/thresholds.h"
#include "analysis/explain/inquiry.h"

namespace ringside::analysis {

void compare_endings(const Inquiry& inquiry, Evidence& evidence) {
  const auto* crash = inquiry.finding.as<Crash>();
  if (!crash && !inquiry.finding.as<Hang>()) return;
  for (const Rank* suspect : inquiry.suspects) {
    const ProcessEnd& end = suspect->process->ending;
    const Nanos since = last_progress_of(*suspect->process) - threshold::kClockDoubt;
    const auto add = [&](ProbeKind kind, double strength, auto details) {
      evidence.reasons.push_back({kind, suspect->number, suspect->host(), Against::kPeers, std::nullopt,
                                  strength, std::move(details)});
    };
    // A fault of the hardware is what made it raise or exit.
    if (end.exception && end.exception->time >= since) add(ProbeKind::kException, 1.1, *end.exception);
    const Exit exit{end.status, end.nccl_error_time >= since ? end.nccl_error : ""};
    if (crash && (exit.status.is_known() || !exit.nccl_error.empty())) add(ProbeKind::kExit, 1, exit);
    if (crash) evidence.note(ProbeKind::kExit, exit.status.is_known());
    // The others have failed alike.
    if (crash && !crash->peer) return;
  }
}

}  // namespace ringside::analysis
