#include "analysis/render/samples.h"

#include "analysis/render/wording.h"
#include "common/model/fields.h"
#include "common/model/sample.h"

namespace ringside::analysis {
namespace {

template <typename Field>
Json field_json(const Field& field, const NameTable& names) {
  using enum field::Unit;
  if constexpr (Field::kUnit == kHash) {
    return hex(field.get());
  } else if constexpr (Field::kUnit == kName) {
    return names[field.get()];
  } else if constexpr (Field::kUnit == kKeyword) {
    return Field::text_for(field.get());
  } else {
    return field.get();
  }
}

}  // namespace

Json sample_json(const ringside_sample& sample, const NameTable& names) {
  const StoredEvent stored = event_of(sample);
  const Event& event = stored.event;
  Json json = {{"kind", category_of(event.kind)},
               {"weight", stored.weight},
               {"start_unix_ns", event.start},
               {"duration_ns", event.duration()}};
  const field::Kinds kinds = field::all_forms_of(event.kind);
  field::visit(event, stored.comm,
               [&]<typename Field>(std::string_view name, Field field, field::Traced, auto sampled) {
                 if (field::is_shown(sampled, kinds, field))
                   json[std::string(name).append(field::suffix_in_sample(Field::kUnit))] =
                       field_json(field, names);
                 return false;
               });
  for (const auto& [flag, name] : kFlagNames)
    if (event.has(flag)) json[std::string(name)] = true;
  return json;
}

Json sample_line(const ringside_sample& sample, const NameTable& names, const ringside_process& process) {
  Json json = sample_json(sample, names);
  json["host"] = text_of(process.host);
  json["pid"] = process.pid;
  json["job"] = text_of(process.job);
  json["process_start_unix_ns"] = process.start_unix_ns;
  if (process.rank >= 0) json["process_rank"] = process.rank;
  if (process.world_size > 0) json["world_size"] = process.world_size;
  return json;
}

std::string operation_text(const ringside_sample& sample, const NameTable& names) {
  const Kind kind{sample.kind};
  const std::string function(names[sample.function]);
  std::string text = function.empty() ? "?" : op_text({function, sample.seq, sample.replay});
  if (sample.peer >= 0 && kind != Kind::kColl)
    text += fmt::format(" {} {}", sample.flags & flag::kSend ? "to" : "from", sample.peer);
  if (sample.channel >= 0) text += fmt::format(" ch {}", sample.channel);
  if (kind == Kind::kProxyStep) text += fmt::format(" step {}", sample.step);
  if (kind != Kind::kFabric) return text;
  return fmt::format("{} on {}{}", names[sample.call], names[sample.nic],
                     function.empty() ? "" : " for " + text);
}

}  // namespace ringside::analysis
