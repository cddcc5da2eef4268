#include "analysis/render/wording.h"

namespace ringside::analysis {

Wording wording_of(const Finding& finding, const Imbalance& imbalance) {
  const std::string_view place = imbalance.stage == 0                      ? ", the first,"
                                 : imbalance.stage + 1 == imbalance.stages ? ", the last,"
                                                                           : "";
  Wording wording;
  wording.summary =
      fmt::format("pipeline stage {} of {}{} has more work than the others, which costs {} of the run",
                  imbalance.stage + 1, imbalance.stages, place, percent_text(finding.cost_share));
  wording.evidence = {fmt::format("It spends {} of its time outside NCCL, and the other stages {}.",
                                  percent_text(imbalance.outside_nccl_share),
                                  percent_text(imbalance.others_outside_nccl_share)),
                      fmt::format("That holds for each of {}, so replacing hardware will not help.",
                                  list_of("rank", finding.suspects))};
  wording.check_next = "how the work is split, and move layers from that stage to the others.";
  wording.fields = {
      {"stage", imbalance.stage}, {"stages", imbalance.stages}, {"replicas", imbalance.replicas}};
  return wording;
}

}  // namespace ringside::analysis
