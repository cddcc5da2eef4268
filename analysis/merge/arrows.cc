#include "analysis/merge/arrows.h"

#include "analysis/text/phrases.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/trace/format.h"
#include "common/trace/json_cursor.h"

namespace ringside::analysis {
namespace {

using trace_format::kRoundingMargin;

std::string arrow_end_line(const ArrowEnd& end) {
  return fmt::format(R"(,{{{},"cat":"flow","name":"data","id":"{}","pid":{},"tid":{},"ts":{}}}{})",
                     end.is_head ? R"("ph":"f","bp":"e")" : R"("ph":"s")", hex(end.id), end.pid, end.tid,
                     timestamp_text(end.time), '\n');
}

}  // namespace

std::string timestamp_text(Nanos time) {
  char text[64];
  return {text, JsonCursor(text)(Micros{std::max<Nanos>(time, 0)}).position()};
}

// A send or receive has one arrow. A collective has one for each of its network operations.
std::optional<ArrowEnd> arrow_end_of(const Slice& slice, NameTable& names, std::size_t job, std::uint32_t pid,
                                     Nanos start) {
  const bool is_task = slice.category == category_of(Kind::kP2p);
  if (!is_task && slice.category != category_of(Kind::kProxyOp)) return std::nullopt;
  const auto [event, comm, weight] = event_in(slice, is_task ? Kind::kP2p : Kind::kProxyOp, names);
  const bool has_its_tasks_arrow = !is_task && is_p2p(event.function);
  if (slice.duration <= 2 * kRoundingMargin || event.has(flag::kUnfinished) || comm.hash == 0 ||
      has_its_tasks_arrow || event.rank == event.peer)
    return std::nullopt;
  const bool sends = is_task ? event.function == Name::kSend : event.has(flag::kSend);
  const std::uint64_t function = is_task ? 0 : names.fingerprint(event.function);
  const auto [sender, receiver] =
      sends ? std::pair(event.rank, event.peer) : std::pair(event.peer, event.rank);
  return ArrowEnd{
      .id = hash_words(job, comm.hash, function, event.seq, event.replay, event.channel, sender, receiver),
      .is_head = !sends,
      .pid = pid,
      .tid = static_cast<std::uint32_t>(slice.tid),
      .time = sends ? start + kRoundingMargin : start + slice.duration - kRoundingMargin};
}

void Arrows::add(const std::vector<ArrowEnd>& ends) {
  const std::lock_guard lock(mutex_);
  ends_.insert(ends_.end(), ends.begin(), ends.end());
}

Arrows::Counts Arrows::write(const TimelineSink& sink) {
  std::ranges::sort(ends_, {}, [](const ArrowEnd& end) { return std::tuple(end.id, end.is_head, end.time); });
  Counts counts;
  for (std::size_t at = 1; at < ends_.size(); ++at) {
    const ArrowEnd &tail = ends_[at - 1], &head = ends_[at];
    if (tail.id != head.id || tail.is_head == head.is_head) continue;
    if (head.time <= tail.time) {
      ++counts.backwards;
      continue;
    }
    ++counts.drawn;
    sink(arrow_end_line(tail) + arrow_end_line(head));
  }
  return counts;
}

}  // namespace ringside::analysis
