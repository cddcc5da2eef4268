#include <random>

#include "analysis/render/render.h"
#include "tests/analysis/pretend_job.h"
#include "tests/catch/catch.h"

using namespace ringside;
using namespace ringside::analysis;

namespace {

std::string verdict_text(const Job& job) {
  Report report{
      .jobs = {{.verdict = judge(job), .operations = operation_rows(job), .links = link_rows(job)}}};
  return report_json(report);
}

std::size_t records_in(const Job& job) {
  std::size_t count = job.shapes.all().size();
  for (const Process& process : job.processes) {
    count += process.captures.size();
    for (const CommMember& member : process.members) {
      count += member.ops.size();
      for (const auto& [connection, records] : member.connections) count += records.steps.size();
    }
  }
  return count;
}

Job job_with_function(const std::string& function) {
  const Name learned = Name::kFirstLearned;
  std::vector<Capture> captures =
      PretendJob(3).run(20, {.function = learned, .gpu_delays = {{1, kMillisecond}}}).take_captures();
  for (Capture& capture : captures) capture.names.add(function);
  Job job;
  job.append(std::move(captures));
  return job;
}

}  // namespace

TEST_CASE("captures give one verdict, however they are ordered, batched and repeated", "[job]") {
  const Collective faulty{.gpu_delays = {{2, kMillisecond}}, .link_slowdowns = {{0, 8}}};
  const auto in_pieces = [&] {
    PretendJob pretend(4);
    std::vector<Capture> all;
    for (int piece = 0; piece < 5; ++piece)
      std::ranges::move(pretend.run(6, faulty).take_captures(), std::back_inserter(all));
    return all;
  };
  std::vector<Capture> captures = in_pieces();
  std::ranges::move(in_pieces(), std::back_inserter(captures));
  std::mt19937 random(GENERATE(1, 2, 3));
  std::shuffle(captures.begin(), captures.end(), random);
  Job job;
  for (auto next = captures.begin(); next != captures.end();) {
    const auto end = next + std::min<std::ptrdiff_t>(1 + random() % 7, captures.end() - next);
    job.append({std::make_move_iterator(std::exchange(next, end)), std::make_move_iterator(end)});
  }
  const Job whole = PretendJob(4).run(30, faulty).take_job();
  REQUIRE(judge(whole).findings.size() == 2);
  CHECK(verdict_text(job) == verdict_text(whole));
}

TEST_CASE("a job that drops its old end forgets a fault, and does not grow", "[job]") {
  PretendJob pretend(4);
  Job job;
  std::vector<std::size_t> sizes;
  std::vector<bool> found;
  for (int piece = 0; piece < 12; ++piece) {
    const Nanos began = pretend.now();
    Collective collective{.alter = [piece](int, Event& task) { task.bytes += piece; }};
    if (piece == 4) collective.gpu_delays = {{1, kMillisecond}};
    job.append(pretend.run(20, collective).take_captures());
    job.keep_within({began + 1, kForever});
    sizes.push_back(records_in(job));
    found.push_back(!judge(job).findings.empty());
    CHECK(judge(job).doubts.empty());
  }
  CHECK(std::ranges::count(found, true) == 1);
  CHECK(found[4]);
  CHECK(std::ranges::max(sizes) == sizes.front());
}

TEST_CASE("a rank whose past is dropped is still known to have got that far", "[job]") {
  PretendJob pretend(3);
  Job job = pretend.run(3).take_job();
  const Nanos hung_at = pretend.now();
  job.append(pretend.hang({0, 1}).take_captures(CaptureType::kDump));
  job.keep_within({hung_at + 1, kForever});
  const CommMember& absent = *job.comm(kPretendComm)->member(2);
  CHECK(absent.has_reached({.function = Name::kAllReduce, .number = op_number(2, 0)}));
  CHECK_FALSE(absent.has_reached({.function = Name::kAllReduce, .number = op_number(3, 0)}));
  const Verdict verdict = judge(job);
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kNeverCalled);
  CHECK(verdict.findings.front().suspects == std::vector{2});
}

TEST_CASE("an earlier map of a process does not make it dead", "[job]") {
  PretendJob pretend(2);
  std::vector<Capture> earlier = pretend.run(3).take_captures(CaptureType::kMap);
  std::vector<Capture> later = pretend.hang({0}).take_captures(CaptureType::kMap);
  if (GENERATE(false, true)) std::swap(earlier, later);
  Job job;
  job.append(std::move(earlier));
  job.append(std::move(later));
  const Verdict verdict = judge(job);
  CHECK(only_finding<Hang>(verdict).cause == Hang::Cause::kNeverCalled);
}

TEST_CASE("each job has names of its own", "[job]") {
  for (int number = 0; number < 300; ++number) {
    const std::string function = "Future" + std::to_string(number);
    Job job = job_with_function(function);
    job.keep_within({0, kForever});
    const Verdict verdict = judge(job);
    REQUIRE(only_finding<LateRank>(verdict).arrivals.function == function);
  }
}

TEST_CASE("ranks agree on a new function though their files number it differently", "[job]") {
  const auto second = static_cast<Name>(static_cast<int>(Name::kFirstLearned) + 1);
  const Collective collective{.function = Name::kFirstLearned, .alter = [=](int rank, Event& task) {
                                task.function = rank == 0 ? second : task.function;
                              }};
  std::vector<Capture> captures = PretendJob(3).run(20, collective).take_captures();
  captures.front().names.add("mlx5_0");
  for (Capture& capture : captures) capture.names.add("Future");
  const std::vector<OperationRow> rows = operation_rows(assemble_jobs(std::move(captures)).front());
  REQUIRE(rows.size() == 1);
  CHECK(rows.front().function == "Future");
  CHECK(rows.front().count == 20);
}
