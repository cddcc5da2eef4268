// The sources of a finding's reasons. docs/reasons.md describes them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ringside {

enum class ProbeKind : std::uint8_t {
  kRange,
  kGc,
  kStack,
  kCpu,
  kGpu,
  kNic,
  kRetransmits,
  kEnvironment,
  kException,
  kExit,
  kTransport,
  kNode
};
constexpr std::array<std::string_view, 12> kProbeNames{"range",     "gc",   "stack",       "cpu",
                                                       "gpu",       "nic",  "retransmits", "environment",
                                                       "exception", "exit", "transport",   "node"};

constexpr std::string_view text_of(ProbeKind kind) { return kProbeNames[static_cast<std::size_t>(kind)]; }

class ProbeSet {
 public:
  constexpr ProbeSet() = default;
  constexpr ProbeSet(std::initializer_list<ProbeKind> kinds) {
    for (const ProbeKind kind : kinds) add(kind);
  }

  constexpr void add(ProbeKind kind) { bits_ |= 1U << static_cast<unsigned>(kind); }
  constexpr bool has(ProbeKind kind) const { return bits_ >> static_cast<unsigned>(kind) & 1; }

 private:
  unsigned bits_ = 0;
};

// "none", "all", or a list of names.
std::optional<ProbeSet> parse_probes(std::string_view text);
std::string probes_syntax();

}  // namespace ringside
