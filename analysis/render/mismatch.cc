#include "analysis/render/wording.h"

namespace ringside::analysis {
namespace {

std::string_view term_text(Mismatch::Term term) {
  switch (term) {
    case Mismatch::Term::kFunction: return "function";
    case Mismatch::Term::kSize: return "size";
    case Mismatch::Term::kType: return "type";
    case Mismatch::Term::kRoot: return "root";
  }
  return "";
}

std::string call_text(const Mismatch::Call& call) {
  return fmt::format("{} with {} of {}{}", op_text(call.op), count_of(call.bytes, "byte"), call.datatype,
                     call.root ? fmt::format(" and root {}", *call.root) : "");
}

}  // namespace

Wording wording_of(const Finding& finding, const Mismatch& mismatch) {
  const Mismatch::Call &odd = mismatch.calls.front(), &usual = mismatch.calls.back();
  Wording wording;
  wording.summary =
      fmt::format("{} disagrees on the {} in {}: it calls {}, against {} on {}", rank_text(finding.rank),
                  term_text(mismatch.differs_in), comm_text(finding.comm), call_text(odd), call_text(usual),
                  list_of("rank", usual.ranks));
  for (const Mismatch::Call& call : mismatch.calls)
    wording.evidence.push_back(
        fmt::format("Called on {}: {}.", list_of("rank", call.ranks), call_text(call)));
  if (!mismatch.has_majority)
    wording.evidence.emplace_back("Can't tell which side is wrong, because there is no majority.");
  wording.evidence.emplace_back(
      "NCCL does not check this. It hangs, fails, or gives wrong results from here on.");
  wording.check_next =
      "code that branches on the rank or on the data before this call, such as an uneven last batch.";
  wording.fields = {
      {"differs_in", term_text(mismatch.differs_in)}, {"function", odd.op.function}, {"seq", odd.op.seq}};
  return wording;
}

}  // namespace ringside::analysis
