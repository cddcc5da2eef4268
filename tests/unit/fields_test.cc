// Every row of the table comes back from every format that has it, so a new row is tested as it is added.
#include "common/model/fields.h"

#include <nlohmann/json.hpp>

#include "analysis/read/field_reader.h"
#include "analysis/render/samples.h"
#include "common/trace/slice_text.h"
#include "tests/catch/catch.h"

using namespace ringside;

namespace {

enum class Format { kTrace, kSample };
using ShownFields = std::map<std::string, double>;

template <typename Sampled>
field::Traced place_in(Format format, field::Traced traced, Sampled sampled) {
  return format == Format::kTrace ? traced : field::Traced{sampled.kinds, sampled.shown};
}

StoredEvent blank_event(Kind kind) {
  StoredEvent stored;
  stored.event.kind = kind;
  stored.event.origin = stored.event.start = kSecond;
  stored.event.end = 2 * kSecond;
  return stored;
}

// Each field has another value.
StoredEvent filled_event(Kind kind, Flags flags, Format format) {
  StoredEvent stored = blank_event(kind);
  stored.event.flags = flags;
  stored.event.function = Name::kAllReduce;
  int next = 90;
  field::visit(stored.event, stored.comm,
               [&]<typename Field>(std::string_view, Field field, auto traced, auto sampled) {
                 using enum field::Unit;
                 --next;
                 if (!(place_in(format, traced, sampled).kinds & field::all_forms_of(kind))) return false;
                 if constexpr (Field::kUnit == kName) {
                   field.set(Name::kAllReduce);
                 } else if constexpr (Field::kUnit == kKeyword) {
                   field.set(1);
                 } else if constexpr (Field::kUnit == kTime) {
                   field.set(kSecond + next);
                 } else if constexpr (Field::kUnit != kRate && Field::kUnit != kText) {
                   field.set(next);
                 }
                 return false;
               });
  return stored;
}

ShownFields fields_of(const StoredEvent& stored, Format format) {
  const Event& event = stored.event;
  const field::Kinds form =
      format == Format::kTrace ? field::form_in_trace(event) : field::all_forms_of(event.kind);
  ShownFields shown{{"flags", event.flags & ~flag::kSend}};
  field::visit(event, stored.comm,
               [&]<typename Field>(std::string_view name, Field field, auto traced, auto sampled) {
                 if constexpr (Field::kUnit != field::Unit::kText && Field::kUnit != field::Unit::kRate)
                   if (field::is_shown(place_in(format, traced, sampled), form, field))
                     shown[std::string(name)] = static_cast<double>(field.get());
                 return false;
               });
  return shown;
}

}  // namespace

TEST_CASE("every field of every kind comes back from a trace", "[one-thread]") {
  const auto kind = static_cast<Kind>(GENERATE(range(0, static_cast<int>(Kind::kCopyBatch) + 1)));
  const Flags flags = GENERATE(Flags{0}, flag::kUnfinished | flag::kForeign | flag::kCopyEngine);
  const StoredEvent written = filled_event(kind, flags, Format::kTrace);
  std::array<char, 4096> text{};
  const JsonCursor end =
      SliceText(NameTable()).args(JsonCursor(text.data()), written.event, {}, hex(written.comm.hash));
  const std::string json(text.data(), end.position());
  CAPTURE(json);

  StoredEvent read = blank_event(kind);
  if (is_task(kind) || kind == Kind::kProxyStep)
    read.event.function = Name::kAllReduce;  // not among their args
  NameTable names;
  simdjson::dom::parser parser;
  analysis::read_trace_fields(parser.parse(json), read, names);
  CHECK(fields_of(written, Format::kTrace).size() > 4);
  CHECK(fields_of(read, Format::kTrace) == fields_of(written, Format::kTrace));
}

TEST_CASE("every field of every operation comes back from a map and from its sample's line", "[one-thread]") {
  const auto kind = static_cast<Kind>(GENERATE(range(0U, kOperationKinds)));
  const StoredEvent written = filled_event(kind, flag::kUnfinished | flag::kGraph, Format::kSample);
  const ringside_sample sample = sample_of(written.event, written.comm, 0);
  CHECK(fields_of(written, Format::kSample).size() > 9);
  CHECK(fields_of(event_of(sample), Format::kSample) == fields_of(written, Format::kSample));

  NameTable names;
  const std::string line = json_text(analysis::sample_json(sample, names));
  CAPTURE(line);
  StoredEvent read = blank_event(kind);
  simdjson::dom::parser parser;
  analysis::read_sample_fields(parser.parse(line), read, names);
  CHECK(fields_of(read, Format::kSample) == fields_of(written, Format::kSample));
}
