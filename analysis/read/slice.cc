#include "analysis/read/slice.h"

#include "analysis/read/field_reader.h"

namespace ringside::analysis {

// Flattened, as in a large batch the compiler would call out for each comparison of keys.
[[gnu::flatten]] Slice::Slice(Object event) {
  for (const auto [key, value] : event) {
    if (key == "ph") {
      const std::string_view text = string_of(value);
      phase = text.empty() ? '\0' : text.front();
    } else if (key == "ts") {
      start = nanos_of_micros(value);
      has_time = value.is_number();
    } else if (key == "cat") {
      category = string_of(value);
    } else if (key == "pid") {
      pid = integer_of(value, -1);
    } else if (key == "tid") {
      tid = integer_of(value, -1);
    } else if (key == "dur") {
      duration = checked_duration(nanos_of_micros(value));
    } else if (key == "name") {
      name = string_of(value);
    } else if (Object object; key == "args" && !value.get(object)) {
      args = object;
    }
  }
}

StoredEvent event_in(const Slice& slice, Kind kind, NameTable& names) {
  StoredEvent stored;
  Event& event = stored.event;
  event.kind = kind;
  event.origin = event.start = slice.start;
  event.end = slice.end();
  if (is_task(kind)) event.function = names.add(slice.name);
  if (slice.name.starts_with("send")) event.flags |= flag::kSend;
  if (slice.args) read_trace_fields(*slice.args, stored, names);
  return stored;
}

}  // namespace ringside::analysis
