#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string role_text(const Finding& finding, const Imbalance& imbalance) {
  if (!imbalance.stage) return "every rank of " + comm_text(finding.comm);
  const auto [number, stages] = *imbalance.stage;
  const std::string_view place = number == 0 ? ", the first," : number + 1 == stages ? ", the last," : "";
  return fmt::format("pipeline stage {} of {}{}", number + 1, stages, place);
}

}  // namespace

Wording wording_of(const Finding& finding, const Imbalance& imbalance) {
  Wording wording;
  wording.summary = fmt::format("{} has more work than the others, which costs {}",
                                role_text(finding, imbalance), cost_text(finding));
  wording.evidence = {
      fmt::format("Its own work takes {} of the time, and that of the others {}.",
                  percent_text(imbalance.work.own), percent_text(imbalance.work.of_like)),
      imbalance.replicas > 1
          ? fmt::format("That holds for each of {}.", list_of("rank", finding.suspects))
          : fmt::format("It has only {}, so a GPU that was slow from the start would look the same.",
                        list_of("rank", finding.suspects))};
  add_episode(finding, "so", wording);
  wording.check_next = imbalance.stage
                           ? "how the work is split, and move layers from that stage to the others."
                           : "how the work is split: what only those ranks do, such as loading data.";
  wording.fields = {{"stage", imbalance.stage ? Json(imbalance.stage->number) : Json()},
                    {"stages", imbalance.stage ? Json(imbalance.stage->of) : Json()},
                    {"episode_cost_share", finding.cost.episode_share},
                    {"replicas", imbalance.replicas}};
  return wording;
}

}  // namespace ringside::analysis
