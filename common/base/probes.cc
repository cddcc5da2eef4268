#include "common/base/probes.h"

#include "common/base/text.h"

namespace ringside {

std::optional<ProbeSet> parse_probes(std::string_view text) {
  ProbeSet probes;
  while (!text.empty()) {
    const std::string word = lower_case(take_until(",; \t", text));
    bool is_known = word.empty() || word == "none";
    for (std::size_t kind = 0; kind < kProbeNames.size(); ++kind) {
      if (word != "all" && word != kProbeNames[kind]) continue;
      probes.add(static_cast<ProbeKind>(kind));
      is_known = true;
    }
    if (!is_known) return std::nullopt;
  }
  return probes;
}

std::string probes_syntax() {
  std::string text = "all, none, or any of ";
  for (const std::string_view name : kProbeNames)
    text.append(name).append(name == kProbeNames.back() ? "" : ",");
  return text;
}

}  // namespace ringside
