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
    case kCall:
    case kCallAlone:
      return {"host",
              "Its host was late: it made the calls after the other ranks there, with no earlier work to "
              "wait for.",
              kCheckProcess};
    case kHost:
      return {
          "host",
          "Its host was late: it made the calls late, and its GPU then ran them as promptly as the others.",
          kCheckProcess};
    case kStarved:
      return {"host", "That thread moves its messages, so its links can look slow though they are not.",
              "what else runs on that rank's cores, its affinity and its CPU limit."};
    case kHiddenByGraphs:
      return {"unknown", "Can't tell whether its host or its GPU was late, because these are graph replays.",
              "that rank with a PyTorch or Nsight trace, and its GPU with nvidia-smi -q."};
    case kHiddenBySampling: break;
  }
  return {"unknown",
          "These are estimates from samples, which cannot tell whether its host or its GPU was late.",
          "a trace of all ranks, from `ringside trace`."};
}

std::string why_it_is_the_cause(const LateRank& late) {
  if (late.part == LateRank::Part::kCallAlone)
    return "No other host has a rank that calls as late. Only its host shows arrivals, so the cost is less "
           "if its GPU had other work meanwhile.";
  return fmt::format(
      "It spends {} of its time outside NCCL, and its peers {}, so it is not passing on a wait.",
      percent_text(late.outside_nccl_share), percent_text(late.peers_outside_nccl_share));
}

}  // namespace

Wording wording_of(const Finding& finding, const LateRank& late) {
  const PartText part = part_text(late.part);
  const double how_often = static_cast<double>(late.late_ops) / static_cast<double>(late.ops);
  Wording wording;
  wording.check_next = part.check_next;
  wording.summary = fmt::format(
      "{} arrives {} late in {} of {}s, which costs {}{} of the run", suspects_text(finding),
      span_text(late.typical_late_ns), percent_text(how_often), late.function,
      late.part == LateRank::Part::kHiddenBySampling || late.part == LateRank::Part::kCallAlone ? "up to "
                                                                                                : "",
      percent_text(finding.cost_share));
  wording.evidence = {
      fmt::format("It is late in {} of {} in {}.", late.late_ops, late.ops, comm_text(finding.comm)),
      why_it_is_the_cause(late), std::string(part.evidence)};
  if (late.part == LateRank::Part::kStarved) {
    wording.summary = fmt::format("{} is short of CPU for its proxy thread, which costs about {} of the run",
                                  suspects_text(finding), percent_text(finding.cost_share));
    wording.evidence = {std::string(part.evidence)};
  }
  if (!late.victims.empty())
    wording.evidence.push_back(
        fmt::format("Late too, but only after waiting: {}.", list_of("rank", late.victims)));
  add_episode(finding, "late", late.episode_cost_share, wording);
  if (late.is_whole_host) {
    wording.check_next =
        "what all of that host's ranks share: its CPUs and their other load, its cooling and its power.";
  } else if (finding.suspects.size() > 1) {
    wording.evidence.emplace_back(
        "The cause may be any of those ranks: waits on NVLink cannot be seen without GPU timing.");
  }
  wording.fields = {{"part", part.name},
                    {"function", late.function},
                    {"late_ns", static_cast<std::int64_t>(late.typical_late_ns)},
                    {"late_share", how_often},
                    {"episode_cost_share", late.episode_cost_share},
                    {"victims", late.victims}};
  return wording;
}

}  // namespace ringside::analysis
