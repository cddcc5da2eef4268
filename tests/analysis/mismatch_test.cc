#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("the rank that calls otherwise than the rest is named", "[mismatch]") {
  using enum Mismatch::Term;
  const Mismatch::Term term = GENERATE(kFunction, kSize, kType, kRoot);
  const auto alter = [term](int rank, Event& task) {
    if (rank != 1) return;
    if (term == kFunction) task.function = Name::kAllGather;
    if (term == kSize) task.bytes /= 2;
    if (term == kType) task.task_facts.datatype = Name::kInt32;
    if (term == kRoot) task.peer = 2;
  };
  const Verdict verdict = judge(PretendJob(4).run(3).run(1, {.alter = alter}).take_job());
  const auto& mismatch = only_finding<Mismatch>(verdict);
  CHECK(mismatch.differs_in == term);
  CHECK(mismatch.has_majority);
  CHECK(mismatch.calls.back().ranks == std::vector{0, 2, 3});
  CHECK(verdict.findings.front().suspects == std::vector{1});
}

TEST_CASE("with no majority, the rank that broke with its past comes first", "[mismatch]") {
  const int odd = GENERATE(0, 1);
  const auto alter = [odd](int rank, Event& task) { task.bytes += rank == odd ? 4 : 0; };
  const Verdict verdict = judge(PretendJob(2).run(3).run(1, {.alter = alter}).take_job());
  CHECK_FALSE(only_finding<Mismatch>(verdict).has_majority);
  CHECK(verdict.findings.front().suspects == std::vector{odd, 1 - odd});
}
