#include "common/model/sample.h"

#include <bit>

#include "common/model/arrival.h"
#include "common/model/fields.h"

namespace ringside {
namespace {

template <typename Sampled>
constexpr bool kHasColumn = !std::is_null_pointer_v<decltype(Sampled::column)>;

constexpr bool table_fills_the_sample() {
  ringside_sample sample{};
  const auto fill = [](auto& member) { member = static_cast<std::remove_reference_t<decltype(member)>>(-1); };
  const auto fill_each = [&](auto&... members) { (fill(members), ...); };
  fill_each(sample.sequence, sample.weight, sample.kind, sample.start_unix_ns, sample.duration_ns,
            sample.flags, sample.reserved[0]);
  Event event;
  StoredComm comm;
  field::visit(event, comm, [&]<typename Sampled>(std::string_view, auto, field::Traced, Sampled sampled) {
    if constexpr (kHasColumn<Sampled>) fill(sample.*sampled.column);
    return false;
  });
  const auto bytes = std::bit_cast<std::array<std::uint8_t, sizeof sample>>(sample);
  return std::ranges::count(bytes, 0xff) == std::ssize(bytes);
}
static_assert(table_fills_the_sample(), "a member of ringside_sample has no row in fields.h");

}  // namespace

ringside_sample sample_of(const Event& event, StoredComm comm, Nanos unix_offset) {
  ringside_sample sample{.start_unix_ns = event.start + unix_offset,
                         .duration_ns = static_cast<std::uint64_t>(event.duration()),
                         .flags = static_cast<Flags>(event.flags & ~flag::kLeftOut),
                         .kind = static_cast<std::uint8_t>(event.kind)};
  const field::Kinds kinds = field::all_forms_of(event.kind);
  const auto store = [&]<typename Value, typename Sampled>(std::string_view, Value value, field::Traced,
                                                           Sampled sampled) {
    if constexpr (kHasColumn<Sampled>) {
      if (!(sampled.kinds & kinds) || sampled.shown == field::Shown::kNever) return false;
      auto& column = sample.*sampled.column;
      column = static_cast<std::remove_reference_t<decltype(column)>>(value.get());
      if constexpr (Value::kUnit == field::Unit::kTime) column += value.is_set() ? unix_offset : 0;
    }
    return false;
  };
  field::visit(event, comm, store);
  return sample;
}

StoredEvent event_of(const ringside_sample& sample) {
  StoredEvent stored{.weight = sample.weight};
  Event& event = stored.event;
  event.kind = Kind{sample.kind};
  event.flags = sample.flags;
  event.origin = event.start = checked_time(sample.start_unix_ns);
  event.end = event.start + checked_duration(sample.duration_ns);
  const field::Kinds kinds = field::all_forms_of(event.kind);
  const auto load = [&]<typename Value, typename Sampled>(std::string_view, Value value, field::Traced,
                                                          Sampled sampled) {
    if constexpr (kHasColumn<Sampled>) {
      if (!(sampled.kinds & kinds)) return false;
      if constexpr (Value::kUnit == field::Unit::kTime) {
        value.set(checked_time(sample.*sampled.column));
      } else {
        value.set(sample.*sampled.column);
      }
    }
    return false;
  };
  field::visit(event, stored.comm, load);
  return stored;
}

std::optional<Nanos> blocked_time(const ringside_sample& task) {
  const Event event = event_of(task).event;
  const Arrival arrival = arrival_of(event);
  return arrival.is_known ? std::optional(event.end - arrival.time) : std::nullopt;
}

}  // namespace ringside
