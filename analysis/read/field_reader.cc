#include "analysis/read/field_reader.h"

#include "analysis/read/json_values.h"
#include "common/model/fields.h"

namespace ringside::analysis {
namespace {

struct TraceFormat {
  static constexpr auto kSuffixOf = field::suffix_in_trace;

  static field::Kinds kinds_of(field::Traced traced, auto /*sampled*/) { return traced.kinds; }
  static Nanos duration_of(Element json) { return checked_duration(nanos_of_micros(json)); }
  // Never 0, which would mean that it was not seen.
  static Nanos time_of(Element json, const Event& event) {
    const Nanos time = event.start + duration_of(json);
    return time == 0 ? 1 : time;
  }
};

struct SampleFormat {
  static constexpr auto kSuffixOf = field::suffix_in_sample;

  static field::Kinds kinds_of(field::Traced /*traced*/, auto sampled) { return sampled.kinds; }
  static Nanos duration_of(Element json) { return checked_duration(integer_of(json)); }
  static Nanos time_of(Element json, const Event& /*event*/) { return checked_time(integer_of(json)); }
};

template <typename Format, typename Field>
void set_field(const Field& field, Element json, const Event& event, NameTable& names) {
  using enum field::Unit;
  if constexpr (Field::kUnit == kNumber) {
    field.set(integer_of(json, -1));
  } else if constexpr (Field::kUnit == kHash) {
    field.set(comm_hash_of(json));
  } else if constexpr (Field::kUnit == kName) {
    field.set(names.add(string_of(json)));
  } else if constexpr (Field::kUnit == kKeyword) {
    for (std::uint8_t code = 0; code <= Field::kLastCode; ++code)
      if (Field::text_for(code) == string_of(json)) field.set(code);
  } else if constexpr (Field::kUnit == kDuration) {
    field.set(Format::duration_of(json));
  } else if constexpr (Field::kUnit == kTime) {
    field.set(Format::time_of(json, event));
  }
}

Flags flag_named(std::string_view key) {
  for (const auto& [flag, name] : kFlagNames)
    if (key == name) return flag;
  return 0;
}

// Flattened, so that each name in the table becomes a comparison with a constant.
template <typename Format>
[[gnu::flatten]] void read_fields(Object object, StoredEvent& stored, NameTable& names) {
  Event& event = stored.event;
  const field::Kinds kinds = field::all_forms_of(event.kind);
  for (const simdjson::dom::key_value_pair member : object) {
    const std::string_view key = member.key;
    const auto read_if_named = [&]<typename Field>(std::string_view name, Field field, auto traced,
                                                   auto sampled) __attribute__((always_inline)) {
      constexpr std::string_view kSuffix = Format::kSuffixOf(Field::kUnit);
      const bool matches = key.size() == name.size() + kSuffix.size() &&
                           (Format::kinds_of(traced, sampled) & kinds) && key.starts_with(name) &&
                           key.ends_with(kSuffix);
      if (matches) set_field<Format>(field, member.value, event, names);
      return matches;
    };
    if (!field::visit(event, stored.comm, read_if_named) && is_true(member.value))
      event.flags |= flag_named(key);
  }
}

}  // namespace

void read_trace_fields(Object args, StoredEvent& stored, NameTable& names) {
  read_fields<TraceFormat>(args, stored, names);
}

void read_sample_fields(Object line, StoredEvent& stored, NameTable& names) {
  read_fields<SampleFormat>(line, stored, names);
}

}  // namespace ringside::analysis
