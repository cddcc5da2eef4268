#include "analysis/render/render.h"

#include <nlohmann/json.hpp>

#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

Report report_of(PretendJob& pretend, const std::string& host = "") {
  std::vector<Capture> captures = pretend.take_captures();
  for (Capture& capture : captures) capture.host += host;
  return make_report(assemble_jobs(std::move(captures)), HeatMaps::kInclude);
}

}  // namespace

TEST_CASE("text, JSON and the page tell of one finding alike", "[render]") {
  const Report report = report_of(PretendJob(4).run(20, {.gpu_delays = {{2, kMillisecond}}}));
  const std::string summary =
      "rank 2 on host gpu-2 arrives 1.00 ms late in 100% of AllReduces, which costs 32% of the run";
  CHECK(report_text(report).starts_with("late_rank: " + summary + ".\n"));
  const auto finding = nlohmann::json::parse(report_json(report))["findings"][0];
  CHECK(finding["summary"] == summary);
  CHECK(finding["part"] == "gpu");
  CHECK(report_html(report).find(summary) != std::string::npos);
}

TEST_CASE("a host's name stays text in each rendering", "[render]") {
  const Report report = report_of(PretendJob(4).run(20, {.link_slowdowns = {{1, 8}}}), "\x1b[2J</script>");
  CHECK(report_text(report).find("gpu-1\\x1b[2J") != std::string::npos);
  CHECK(report_json(report).find("gpu-1\\u001b[2J") != std::string::npos);
  CHECK(report_html(report).find("[2J\\u003c/script>") != std::string::npos);
}

TEST_CASE("a baseline shows what is new, and then the largest changes", "[render]") {
  const Report before = report_of(PretendJob(4).run(20));
  const Report after = report_of(PretendJob(4).run(20, {.link_slowdowns = {{1, 8}}}));
  const std::vector<Change> changes = changes_between(before, after);
  REQUIRE(changes.size() == 4);
  CHECK(std::get<Change::OfFinding>(changes[0].subject).kind == SlowLink::kKind);
  CHECK(std::holds_alternative<Change::OfStep>(changes[1].subject));
  CHECK(std::get<OperationRow>(changes[2].subject).function == "AllReduce");
  CHECK(std::get<LinkRow>(changes[3].subject).sender == 1);
  CHECK(*changes[3].before / *changes[3].after == Approx(8));
  CHECK(changes_between(after, after).empty());
}
