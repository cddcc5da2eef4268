#include "analysis/detect/silence.h"

#include <algorithm>

#include "analysis/detect/thresholds.h"

namespace ringside::analysis {
namespace {

bool is_frozen(const Process& process) {
  return std::ranges::count(process.captures, "frozen", &CaptureHeader::reason) > 0;
}

}  // namespace

bool is_frozen(const Process& process, const StuckOp& stuck) {
  return is_frozen(process) && !is_frozen(*stuck.rank_op.member->owner->process);
}

bool has_fallen_silent(const Process& process, const StuckOp& stuck) {
  const CaptureHeader& last = process.captures.back();
  const auto is_map = [](const CaptureHeader& capture) {
    return capture.type == CaptureType::kMap && capture.reason != "exited";
  };
  return std::ranges::any_of(process.captures, is_map) &&
         static_cast<double>(stuck.rank_op.op->end() - last.end()) >
             std::max<double>(stuck.quiet / 2, threshold::kClockDoubt);
}

bool was_heard_from_lately(const Process& process, const StuckOp& stuck) {
  return static_cast<double>(stuck.rank_op.op->end() - process.captures.back().end()) < stuck.quiet / 2;
}

bool has_record_of(const Process& process, const StuckOp& stuck) {
  return std::ranges::any_of(process.captures, [&](const CaptureHeader& capture) {
    return capture.reason == "exit" || capture.reason == "exited" ||
           capture.stopped + threshold::kClockDoubt >= stuck.rank_op.op->arrival;
  });
}

}  // namespace ringside::analysis
