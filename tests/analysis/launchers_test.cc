// Jobs whose ranks and nodes are not those of a plain launcher on plain hosts.
#include "analysis/render/wording.h"
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

TEST_CASE("workers with no RANK and no common communicator are numbered as their framework does") {
  constexpr int kTensor = 2, kStages = 3;
  std::vector<Capture> captures;
  for (const int worker : {4, 1, 5, 0, 3, 2}) {  // as they happened to start
    Capture& capture = captures.emplace_back();
    capture.host = "gpu";
    capture.pid = 100 + worker;
    capture.process_start = std::ssize(captures);
    capture.rank = worker % kTensor;  // the plugin takes its first communicator's
    capture.world_size = kTensor;
    const std::uint64_t stage = worker / kTensor, part = worker % kTensor;
    capture.members.push_back(
        {.comm = 20 + stage, .rank = worker % kTensor, .ranks = kTensor, .viewer_pid = 1});
    capture.members.push_back(
        {.comm = 10 + part, .rank = worker / kTensor, .ranks = kStages, .viewer_pid = 2});
  }
  Job job;
  job.append(std::move(captures));
  CHECK(job.size == kTensor * kStages);
  CHECK(job.missing_ranks().empty());
  for (const Rank& rank : job.ranks) CHECK(rank.number == rank.process->identity().pid - 100);
}

TEST_CASE("hosts that NVLink joins are one node, and none of them is named for another") {
  const Source source = GENERATE(Source::kGpu, Source::kProxy);
  // Without stamps, the rank that sends for a domain shows the lateness of any GPU in it.
  std::vector<Capture> captures =
      PretendJob(6, source).run(30, {.gpu_delays = {{3, 20 * kMillisecond}}}).take_captures();
  for (Capture& capture : captures) {
    capture.members.front().nodes = 3;
    capture.members.front().connections.clear();
  }
  Job job;
  job.append(std::move(captures));
  CHECK(job.comms.front().nodes.size() == 3);
  const Verdict verdict = judge(job);
  only_finding<LateRank>(verdict);
  const Finding& finding = verdict.findings.front();
  CHECK(finding.suspects == (source == Source::kGpu ? std::vector{3} : std::vector{2, 3}));
  CHECK(finding.rank.host == (source == Source::kGpu ? "gpu-3" : ""));
  CHECK(wording_of(finding).summary.starts_with(source == Source::kGpu ? "rank 3"
                                                                       : "the NVLink domain of ranks 2"));
}
