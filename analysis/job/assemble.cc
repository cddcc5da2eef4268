// Sorts captures into jobs.
#include <numeric>

#include "analysis/job/job.h"
#include "analysis/read/summarized_members.h"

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
  return values_of(std::move(found));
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
  struct Unconnected {
    std::size_t first;
    std::set<int> ranks{};
  };
  std::map<std::string, Unconnected> latest_with_name;
  for (std::size_t index = 0; index < processes.size(); ++index) {
    std::set<CommAndRank> members;
    for (const Capture* capture : processes[index])
      for (const MemberRecords& member : capture->members) members.emplace(member.comm, member.rank);
    if (members.empty()) {
      const Capture& own = *processes[index].front();
      Unconnected& latest = latest_with_name.try_emplace(own.job, Unconnected{index}).first->second;
      // A rank that comes again begins another attempt.
      if (own.type == CaptureType::kMap && own.rank >= 0 && !latest.ranks.insert(own.rank).second)
        latest = {index, {own.rank}};
      leaders.join(index, latest.first);
    }
    for (const CommAndRank& member : members) {
      const int run = runs[member]++;
      leaders.join(index, first_in_run.try_emplace({member.first, run}, index).first->second);
    }
  }
  return leaders;
}

// Empty unless some have records.
std::vector<Capture> take_from_maps(std::vector<Capture>& captures, std::vector<Capture> Capture::*part) {
  std::vector<Capture> taken;
  for (Capture& capture : captures) std::ranges::move(capture.*part, std::back_inserter(taken));
  if (std::ranges::all_of(taken, [](const Capture& one) { return one.events == 0; })) return {};
  return taken;
}

// A map of version 1 has none. If most are such, their samples say more.
std::vector<Capture> take_summaries(std::vector<Capture>& captures) {
  const auto count_maps = [&](bool with_summaries) {
    return std::ranges::count_if(captures, [&](const Capture& one) {
      return one.type == CaptureType::kMap && one.summaries.empty() != with_summaries;
    });
  };
  if (count_maps(true) <= count_maps(false)) return {};
  std::vector<Capture> summaries = take_from_maps(captures, &Capture::summaries);
  std::map<std::string, Captures> by_host;
  for (Capture& capture : summaries) by_host[capture.host].push_back(&capture);
  for (const auto& [host, own] : by_host) keep_to_common_times(own);
  return summaries;
}

// Traces and dumps are of other times than the maps, so the two are not compared with each other.
void fill_job(Job& job, std::vector<Capture> captures, const std::set<ProcessKey>& in_sample_files) {
  std::set<ProcessKey> traced;
  for (const Capture& capture : captures)
    if (capture.type != CaptureType::kMap) traced.insert(capture.process());
  const bool needs_maps = std::ranges::any_of(captures, [&](const Capture& capture) {
    return !traced.contains(capture.process()) && !in_sample_files.contains(capture.process());
  });
  std::vector<Capture> from_maps = needs_maps ? take_summaries(captures) : std::vector<Capture>();
  if (traced.empty() && !from_maps.empty()) {
    std::ranges::move(std::exchange(from_maps, {}), std::back_inserter(captures));
  } else if (needs_maps && from_maps.empty()) {
    from_maps = take_from_maps(captures, &Capture::samples);
  }
  if (!from_maps.empty()) {
    job.from_maps = std::make_unique<Job>();
    std::map<ProcessKey, const Capture*> maps;
    for (const Capture& capture : captures)
      if (capture.type == CaptureType::kMap) maps[capture.process()] = &capture;
    for (Capture& part : from_maps) {
      part.readings = maps.at(part.process())->readings;
      part.digests = maps.at(part.process())->digests;
    }
    job.from_maps->append(std::move(from_maps));
  }
  for (Capture& capture : captures) {
    if (!traced.empty()) capture.digests = {};
    // A trace has the same ranges, summed at other times.
    if (capture.type == CaptureType::kMap && traced.contains(capture.process())) capture.readings = {};
  }
  job.append(std::move(captures));
}

void add_jobs(const std::vector<Captures>& processes, const std::set<ProcessKey>& in_sample_files,
              std::deque<Job>& jobs) {
  Leaders leaders = find_jobs(processes);
  std::map<std::size_t, std::vector<Capture>> by_leader;
  for (std::size_t index = 0; index < processes.size(); ++index)
    for (Capture* capture : processes[index]) by_leader[leaders.of(index)].push_back(std::move(*capture));
  for (auto& [leader, captures] : by_leader)
    fill_job(jobs.emplace_back(), std::move(captures), in_sample_files);
}

bool is_from_flight_recorder(const Job& job) {
  return job.processes.front().identity().type == CaptureType::kFlightRecorder;
}

// PyTorch names no job and no host, so its dumps go with the job of their size that ran at their time.
void pair_flight_recorders(std::deque<Job>& jobs) {
  for (Job& dumped : jobs) {
    if (dumped.processes.empty() || !is_from_flight_recorder(dumped)) continue;
    const auto ran_then = [&, time = dumped.processes.front().identity().last_event](const Job& job) {
      return !job.processes.empty() && !is_from_flight_recorder(job) && !job.is_sampled() &&
             !job.from_flight_recorder && job.size == dumped.size &&
             std::ranges::any_of(job.processes, [time](const Process& process) {
               return widened({process.identity().process_start, process.captures.back().end()}, kSecond)
                   .contains(time);
             });
    };
    if (const auto job = std::ranges::find_if(jobs, ran_then); job != jobs.end())
      job->from_flight_recorder = std::make_unique<Job>(std::exchange(dumped, Job()));
  }
  std::erase_if(jobs, [](const Job& job) { return job.processes.empty(); });
}

}  // namespace

std::deque<Job> assemble_jobs(std::vector<Capture> captures) {
  const std::vector<Captures> sampled = by_process(captures, true), whole = by_process(captures, false);
  std::deque<Job> jobs;
  std::set<ProcessKey> in_sample_files;
  for (const Captures& process : sampled) in_sample_files.insert(process.front()->process());
  add_jobs(sampled, {}, jobs);
  add_jobs(whole, in_sample_files, jobs);
  pair_flight_recorders(jobs);
  return jobs;
}

}  // namespace ringside::analysis
