#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

struct PartText {
  std::string_view name, evidence, check_next;
};

constexpr std::string_view kCheckProcess =
    "that process's data loader, garbage collection, CPU affinity, and other load on its host.";

PartText part_text(LateRank::Part part) {
  using enum LateRank::Part;
  switch (part) {
    case kGpu:
      return {
          "gpu", "Its GPU was late: its host made the calls in time.",
          "that GPU's clocks, temperature, power limit and errors (nvidia-smi -q), and whether it gets more "
          "work."};
    case kHost:
      return {
          "host",
          "Its host was late: it made the calls late, and its GPU then ran them as promptly as the others.",
          kCheckProcess};
    case kStarved:
      return {"host", "That thread moves its messages, so its links can look slow though they are not.",
              "what else runs on that rank's cores, its affinity and its CPU limit."};
    case kUnknown: break;
  }
  return {"unknown",
          "Can't tell whether its host or its GPU was late, because graph replays, samples and digests show "
          "no calls.",
          "that rank with a trace, from `ringside trace` or PyTorch, and its GPU with nvidia-smi -q."};
}

std::string lateness_text(const LateRank& late, double how_often) {
  if (late.part == LateRank::Part::kStarved) return "is short of CPU for its proxy thread";
  if (late.arrivals.function.empty()) return "keeps the other ranks waiting";
  return fmt::format("arrives {} late in {} of {}s", span_text(late.arrivals.typical_late_ns),
                     percent_text(how_often), late.arrivals.function);
}

}  // namespace

Wording wording_of(const Finding& finding, const LateRank& late) {
  const PartText part = part_text(late.part);
  const LateRank::Arrivals& arrivals = late.arrivals;
  const double how_often =
      arrivals.all > 0 ? static_cast<double>(arrivals.late) / static_cast<double>(arrivals.all) : 1;
  Wording wording;
  wording.check_next = part.check_next;
  wording.summary = fmt::format("{} {}, which costs {}", suspects_text(finding),
                                lateness_text(late, how_often), cost_text(finding));
  if (arrivals.all > 0)
    wording.evidence.push_back(
        fmt::format("It is late in {} of {} in {}.", arrivals.late, arrivals.all, comm_text(finding.comm)));
  if (late.part != LateRank::Part::kStarved)
    wording.evidence.push_back(fmt::format(
        "Its own work takes {} of the time, and {} {}, so it is not passing on a wait in NCCL.",
        percent_text(late.work.own), late.is_by_digests ? "at its usual pace would take" : "that of its like",
        percent_text(late.work.of_like)));
  wording.evidence.emplace_back(part.evidence);
  if (!late.victims.empty())
    wording.evidence.push_back(
        fmt::format("Late too, but only after waiting: {}.", list_of("rank", late.victims)));
  add_episode(finding, "late", wording);
  if (late.are_all_late) {
    wording.evidence.emplace_back(
        "All of those ranks are late. They may wait for one of them in kernels that are not NCCL's, such as "
        "DeepEP's.");
    wording.check_next =
        finding.rank.has_file
            ? "what all of that host's ranks share: its CPUs and their other load, its cooling and its power."
            : "a PyTorch or Nsight trace of those ranks, for the one that the others wait for.";
  } else if (finding.suspects.size() > 1) {
    wording.evidence.emplace_back(
        "The cause may be any of those ranks: waits on NVLink cannot be seen without GPU timing.");
  }
  wording.fields = {{"part", part.name},
                    {"function", arrivals.function},
                    {"late_ns", static_cast<std::int64_t>(arrivals.typical_late_ns)},
                    {"late_share", how_often},
                    {"episode_cost_share", finding.cost.episode_share},
                    {"victims", late.victims}};
  return wording;
}

}  // namespace ringside::analysis
