#include "analysis/explain/environments.h"

#include "analysis/explain/inquiry.h"
#include "common/base/text.h"

namespace ringside::analysis {

CommonEnvironment::CommonEnvironment(const std::vector<const Rank*>& ranks) {
  std::map<std::string_view, std::size_t> texts;  // most are equal
  std::size_t known = 0;
  for (const Rank* rank : ranks) {
    if (rank->process->environment.empty()) continue;
    ++texts[rank->process->environment];
    ++known;
  }
  is_known = known > 0;
  std::map<std::string_view, std::map<std::string_view, std::size_t>> counts;
  for (const auto& [text, count] : texts) {
    for (std::string_view lines = text; !lines.empty();) {
      std::string_view line = take_until("\n", lines);
      const std::string_view name = take_until("=", line);
      counts[name][line] += count;
    }
  }
  for (const auto& [name, by_value] : counts) {
    std::optional<std::string>& common = values[std::string(name)];
    std::size_t with_it = 0;
    for (const auto& [value, count] : by_value) {
      if (2 * count > known) common = value;
      with_it += count;
    }
    if (2 * with_it < known) common = "";
  }
}

std::vector<OtherSetting> settings_that_differ(const CommonEnvironment& own, const CommonEnvironment& usual) {
  if (!own.is_known || !usual.is_known) return {};
  std::map<std::string, std::array<std::optional<std::string>, 2>> both;
  for (const auto& [name, value] : own.values) both[name] = {value, ""};
  for (const auto& [name, value] : usual.values) both.insert({name, {"", ""}}).first->second[1] = value;
  std::vector<OtherSetting> settings;
  for (const auto& [name, values] : both)
    if (const auto& [one, other] = values; one && other && *one != *other)
      settings.push_back({name, *one, *other});
  return settings;
}

// It may as well be harmless.
Reason reason_of(OtherSetting setting, Against against, const Rank* rank) {
  return {ProbeKind::kEnvironment,
          rank ? rank->number : -1,
          rank ? rank->host() : "",
          against,
          std::nullopt,
          0.05,
          std::move(setting)};
}

void compare_environments(const Inquiry& inquiry, Evidence& evidence) {
  if (inquiry.suspects.empty()) return;
  const CommonEnvironment usual(inquiry.peers);
  std::set<std::string> told;
  bool is_known = false;
  for (const Rank* suspect : inquiry.suspects) {
    const CommonEnvironment own({suspect});
    is_known |= own.is_known && usual.is_known;
    for (OtherSetting& setting : settings_that_differ(own, usual))
      if (told.insert(setting.name).second)
        evidence.reasons.push_back(reason_of(std::move(setting), Against::kPeers, suspect));
  }
  evidence.note(ProbeKind::kEnvironment, is_known);
}

}  // namespace ringside::analysis
