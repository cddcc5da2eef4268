#include "cli/merge/arrows.h"

#include "cli/phrases.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/trace/format.h"
#include "common/trace/json_cursor.h"

namespace ringside::cli {

using trace_format::kRoundingMargin;

std::string timestamp_text(Nanos time) {
  char text[64];
  return {text, JsonCursor(text)(Micros{std::max<Nanos>(time, 0)}).position()};
}

// A send or receive has one arrow. A collective has one for each of its network operations.
std::optional<ArrowEnd> arrow_end_of(const Slice& slice, std::size_t job, std::uint32_t pid, Nanos start) {
  const bool is_p2p = slice.category == category_of(Kind::kP2p);
  if (!is_p2p && slice.category != category_of(Kind::kProxyOp)) return std::nullopt;
  const SliceArgs args(slice);
  if (slice.duration <= 2 * kRoundingMargin || (args.flags & (flag::kUnfinished | flag::kForeign)) ||
      Shape{.function = args.function}.is_p2p() || args.rank == args.peer)
    return std::nullopt;
  const bool sends = slice.name == text_of(Name::kSend) || slice.name.starts_with("send");
  return ArrowEnd{hash_words(job, args.comm, args.function, args.seq, args.replay, args.channel,
                             sends ? args.rank : args.peer, sends ? args.peer : args.rank),
                  !sends, pid, static_cast<std::uint32_t>(slice.tid),
                  sends ? start + kRoundingMargin : start + slice.duration - kRoundingMargin};
}

void Arrows::add(const std::vector<ArrowEnd>& ends) {
  const std::lock_guard lock(mutex_);
  ends_.insert(ends_.end(), ends.begin(), ends.end());
}

Arrows::Counts Arrows::write(OutputFile& output) {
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
    for (const ArrowEnd* end : {&tail, &head})
      output.write(words(end->is_head ? R"(,{"ph":"f","bp":"e")" : R"(,{"ph":"s")",
                         R"(,"cat":"flow","name":"data","id":")", hex(end->id), R"(","pid":)", end->pid,
                         R"(,"tid":)", end->tid, R"(,"ts":)", timestamp_text(end->time), "}\n"));
  }
  return counts;
}

}  // namespace ringside::cli
