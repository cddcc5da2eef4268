#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string_view term_text(Mismatch::Term term) {
  switch (term) {
    case Mismatch::Term::kFunction: return "function";
    case Mismatch::Term::kSize: return "size";
    case Mismatch::Term::kType: return "type";
    case Mismatch::Term::kRoot: return "root";
    case Mismatch::Term::kAlgorithm: return "algorithm";
    case Mismatch::Term::kProtocol: return "protocol";
  }
  return "";
}

bool is_choice_of_nccl(Mismatch::Term term) { return term >= Mismatch::Term::kAlgorithm; }

std::string call_text(const Mismatch::Call& call, Mismatch::Term term) {
  if (is_choice_of_nccl(term))
    return fmt::format("{} as {} with {}", op_text(call.op), call.algorithm, call.protocol);
  return fmt::format("{} with {} of {}{}", op_text(call.op), count_of(call.bytes, "byte"), call.datatype,
                     call.root ? fmt::format(" and root {}", *call.root) : "");
}

}  // namespace

Wording wording_of(const Finding& finding, const Mismatch& mismatch) {
  const Mismatch::Call &odd = mismatch.calls.front(), &usual = mismatch.calls.back();
  Wording wording;
  wording.summary = fmt::format("{} disagrees on the {} in {}: it calls {}, against {} on {}",
                                rank_text(finding.rank), term_text(mismatch.differs_in),
                                comm_text(finding.comm), call_text(odd, mismatch.differs_in),
                                call_text(usual, mismatch.differs_in), list_of("rank", usual.ranks));
  for (const Mismatch::Call& call : mismatch.calls)
    wording.evidence.push_back(
        fmt::format("Called on {}: {}.", list_of("rank", call.ranks), call_text(call, mismatch.differs_in)));
  if (!mismatch.has_majority)
    wording.evidence.emplace_back("Can't tell which side is wrong, because there is no majority.");
  wording.evidence.emplace_back(
      "NCCL does not check this. It hangs, fails, or gives wrong results from here on.");
  wording.check_next =
      is_choice_of_nccl(mismatch.differs_in)
          ? "that all hosts have the same NCCL, NCCL_ALGO, NCCL_PROTO, tuner plugin and kind of CPU."
          : "code that branches on the rank or on the data before this call, such as an uneven last batch.";
  wording.fields = {
      {"differs_in", term_text(mismatch.differs_in)}, {"function", odd.op.function}, {"seq", odd.op.seq}};
  return wording;
}

}  // namespace ringside::analysis
