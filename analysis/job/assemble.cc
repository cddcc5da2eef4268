// Sorts captures into jobs.
#include <numeric>

#include "analysis/job/job.h"

namespace ringside::analysis {
namespace {

using Captures = std::vector<Capture*>;
using CommAndRank = std::pair<std::uint64_t, int>;

// Oldest first. Where maps of several users claim one process, each further user's is a process apart.
std::vector<Captures> by_process(std::vector<Capture>& captures, bool sampled) {
  std::map<std::pair<ProcessKey, std::optional<uid_t>>, Captures> found;
  std::map<ProcessKey, uid_t> first_claimants;
  for (Capture& capture : captures) {
    if (capture.type == CaptureType::kKineto || (capture.type == CaptureType::kSamples) != sampled) continue;
    std::optional<uid_t> rival;
    if (capture.type == CaptureType::kMap &&
        first_claimants.try_emplace(capture.process(), capture.map_user).first->second != capture.map_user)
      rival = capture.map_user;
    found[{capture.process(), rival}].push_back(&capture);
  }
  std::vector<Captures> processes;
  processes.reserve(found.size());
  for (auto& [key, own] : found) processes.push_back(std::move(own));
  return processes;
}

// Sets of processes, each known by its oldest.
class Leaders {
 public:
  explicit Leaders(std::size_t count) : leader_(count) { std::iota(leader_.begin(), leader_.end(), 0); }

  std::size_t of(std::size_t process) {
    while (leader_[process] != process) process = leader_[process] = leader_[leader_[process]];
    return process;
  }
  void join(std::size_t one, std::size_t other) {
    const std::size_t first = of(one), second = of(other);
    leader_[std::max(first, second)] = std::min(first, second);
  }

 private:
  std::vector<std::size_t> leader_;
};

// Processes that share a communicator are one job. Those with none go by their job's name.
Leaders find_jobs(const std::vector<Captures>& processes) {
  Leaders leaders(processes.size());
  // A rank of a communicator that is taken twice shows another run with the same hash.
  std::map<CommAndRank, int> runs;
  std::map<std::pair<std::uint64_t, int>, std::size_t> first_in_run;
  std::map<std::string, std::size_t> first_with_name;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    std::set<CommAndRank> members;
    for (const Capture* capture : processes[index])
      for (const MemberRecords& member : capture->members) members.emplace(member.comm, member.rank);
    if (members.empty())
      leaders.join(index, first_with_name.try_emplace(processes[index].front()->job, index).first->second);
    for (const CommAndRank& member : members) {
      const int run = runs[member]++;
      leaders.join(index, first_in_run.try_emplace({member.first, run}, index).first->second);
    }
  }
  return leaders;
}

// Null if there is none, or something better.
std::unique_ptr<Job> samples_in_maps(std::vector<Capture>& captures,
                                     const std::set<ProcessKey>& in_sample_files) {
  std::set<ProcessKey> traced;
  for (const Capture& capture : captures)
    if (capture.type != CaptureType::kMap) traced.insert(capture.process());
  std::vector<Capture> sampled;
  bool are_needed = false, has_any = false;
  for (Capture& capture : captures) {
    for (Capture& samples : capture.samples) {
      are_needed |= !traced.contains(capture.process()) && !in_sample_files.contains(capture.process());
      has_any |= samples.events > 0;
      sampled.push_back(std::move(samples));
    }
  }
  if (!are_needed || !has_any) return nullptr;
  auto job = std::make_unique<Job>();
  job->append(std::move(sampled));
  return job;
}

void add_jobs(const std::vector<Captures>& processes, const std::set<ProcessKey>& in_sample_files,
              std::deque<Job>& jobs) {
  Leaders leaders = find_jobs(processes);
  std::map<std::size_t, std::vector<Capture>> by_leader;
  for (std::size_t index = 0; index < processes.size(); ++index)
    for (Capture* capture : processes[index]) by_leader[leaders.of(index)].push_back(std::move(*capture));
  for (auto& [leader, captures] : by_leader) {
    Job& job = jobs.emplace_back();
    job.samples = samples_in_maps(captures, in_sample_files);
    job.append(std::move(captures));
  }
}

}  // namespace

std::deque<Job> assemble_jobs(std::vector<Capture> captures) {
  const std::vector<Captures> sampled = by_process(captures, true), whole = by_process(captures, false);
  std::deque<Job> jobs;
  std::set<ProcessKey> in_sample_files;
  for (const Captures& process : sampled) in_sample_files.insert(process.front()->process());
  add_jobs(sampled, {}, jobs);
  add_jobs(whole, in_sample_files, jobs);
  return jobs;
}

}  // namespace ringside::analysis
