#include "analysis/detect/silence.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

bool is_frozen(const Process& process) {
  return std::ranges::count(process.captures, "frozen", &CaptureHeader::reason) > 0;
}

// Of the waiting rank's. Where no message bounds the two, they are taken to agree.
Nanos clock_ahead(const Process& process, const StuckOp& stuck, const Clocks& clocks) {
  const ClockEstimate &own = clocks.of(process), &waiters = clocks.of(*stuck.rank_op.member->owner->process);
  const bool are_known = own.error && waiters.error && *own.error + *waiters.error < threshold::kClockDoubt;
  return are_known ? own.offset - waiters.offset : 0;
}

}  // namespace

bool is_frozen(const Process& process, const StuckOp& stuck) {
  return is_frozen(process) && !is_frozen(*stuck.rank_op.member->owner->process);
}

bool has_fallen_silent(const Process& process, const StuckOp& stuck, const Clocks& clocks) {
  const CaptureHeader& last = process.captures.back();
  const auto is_map = [](const CaptureHeader& capture) {
    return capture.type == CaptureType::kMap && capture.reason != "exited";
  };
  return std::ranges::any_of(process.captures, is_map) &&
         static_cast<double>(stuck.rank_op.op->end() + clock_ahead(process, stuck, clocks) - last.end()) >
             std::max<double>(stuck.quiet / 2, threshold::kClockDoubt);
}

bool was_heard_from_lately(const Process& process, const StuckOp& stuck, const Clocks& clocks) {
  return static_cast<double>(stuck.rank_op.op->end() + clock_ahead(process, stuck, clocks) -
                             process.captures.back().end()) < stuck.quiet / 2;
}

bool has_record_of(const Process& process, const StuckOp& stuck, const Clocks& clocks) {
  return std::ranges::any_of(process.captures, [&](const CaptureHeader& capture) {
    return capture.reason == "exit" || capture.reason == "exited" ||
           capture.stopped + threshold::kClockDoubt >=
               stuck.rank_op.op->arrival + clock_ahead(process, stuck, clocks);
  });
}

}  // namespace ringside::analysis
