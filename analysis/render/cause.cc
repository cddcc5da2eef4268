// A finding's cause in a few words, for an alert.
#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string brief_text(const Difference& difference) {
  const std::string& name = difference.name;
  switch (difference.measure) {
    case Measure::kGc: return "garbage collection";
    case Measure::kCoreWait: return "it waits for a CPU core";
    case Measure::kCpuThrottled: return "its CPU limit";
    case Measure::kCores: return "it may use too few CPU cores";
    case Measure::kNicFaults:
    case Measure::kNicErrors: return name + " is rising";
    case Measure::kFullCounter: return name + " is at its maximum";
    case Measure::kNicRate: return name + " runs at a low rate";
    case Measure::kPcieRate: return fmt::format("the PCIe link of {} runs at a low rate", name);
    case Measure::kRetransmits: return "TCP retransmits";
    case Measure::kGpuFaults:
    case Measure::kGpuErrors: return fmt::format("on its GPU, {} rose", name);
    case Measure::kGpuClock: return "its GPU has a low clock";
    case Measure::kGpuThrottled: return "its GPU is throttled by " + name;
    case Measure::kGpuShared: return "another process uses its GPU";
    default: return "it spends longer in one range of its program";
  }
}

std::string brief_text(const OtherSetting& setting) { return fmt::format("its {} differs", setting.name); }
std::string brief_text(const OtherStack& stack) {
  return stack.is_saving() ? "it is saving a checkpoint" : "it is elsewhere in its program";
}
std::string brief_text(const PythonException& /*exception*/) { return "a Python exception"; }
std::string brief_text(const Exit& exit) {
  return exit.status.is_known() ? "it " + exit_text(exit.status) : "an NCCL error";
}
std::string brief_text(const Transport& transport) {
  return std::array{"NCCL uses sockets, and not RDMA", "GPUDirect RDMA is off",
                    "some ports do the work of all", "ports run at a low rate",
                    "the NICs' PCIe links run at a low rate"}[static_cast<std::size_t>(transport.cause)];
}

}  // namespace

std::string cause_text(const Finding& finding) {
  if (!finding.because.empty())
    return std::visit([](const auto& details) { return brief_text(details); },
                      finding.because.front().details);
  if (const auto* late = finding.as<LateRank>(); late && late->part != LateRank::Part::kUnknown)
    return std::array{"its host calls NCCL late", "its GPU computes more slowly",
                      "its proxy thread waits for a CPU core"}[static_cast<std::size_t>(late->part)];
  if (finding.as<SlowLink>() || finding.as<SlowNetwork>()) return "messages take long on the wire";
  if (finding.as<Imbalance>() || finding.as<MovingStraggler>()) return "uneven work";
  const Json fields = wording_of(finding).fields;
  for (const char* key : {"cause", "how", "differs_in"}) {
    std::string word = fields.value(key, "");
    std::ranges::replace(word, '_', ' ');
    if (!word.empty()) return finding.as<Mismatch>() ? "the calls differ in " + word : word;
  }
  return "unknown";
}

}  // namespace ringside::analysis
