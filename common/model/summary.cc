#include "common/model/summary.h"

namespace ringside {
namespace {

std::uint32_t saturated(float value) { return static_cast<std::uint32_t>(std::min(value, 4e9F)); }

}  // namespace

ringside_summary summary_of(const Event& event, StoredComm comm, Nanos unix_offset) {
  ringside_summary summary{.event = sample_of(event, comm, unix_offset),
                           .task = event.task & kTaskIdMask,
                           .call_unix_ns = event.origin + unix_offset};
  if (event.kind == Kind::kP2pGroup) summary.event.step = event.group.sends + event.group.receives;
  if (event.kind == Kind::kProxyOp || event.kind == Kind::kProxyStep) {
    summary.pause_us = saturated(event.transfer.pause / kMicrosecond);
    summary.overlap_ns = saturated(event.transfer.overlap);
    summary.pid = event.transfer.pid;
  }
  return summary;
}

ringside_summary summary_of(ringside_summary_kind kind, Nanos start, Nanos end, std::uint32_t step) {
  return {.event = {.start_unix_ns = start,
                    .duration_ns = static_cast<std::uint64_t>(end - start),
                    .step = step,
                    .kind = static_cast<std::uint8_t>(kind)}};
}

StoredEvent event_of(const ringside_summary& summary) {
  StoredEvent stored = event_of(summary.event);
  Event& event = stored.event;
  event.task = summary.task & kTaskIdMask;
  event.origin = checked_time(summary.call_unix_ns);
  if (event.kind == Kind::kP2pGroup) event.group.sends = summary.event.step;
  if (event.kind == Kind::kProxyOp || event.kind == Kind::kProxyStep) {
    event.transfer.pause = static_cast<float>(summary.pause_us) * kMicrosecond;
    event.transfer.overlap = static_cast<float>(summary.overlap_ns);
    event.transfer.pid = summary.pid;
  }
  return stored;
}

}  // namespace ringside
