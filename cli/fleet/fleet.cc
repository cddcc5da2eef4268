#include "cli/fleet/fleet.h"

#include <fmt/core.h>

#include <atomic>
#include <semaphore>
#include <thread>

#include "analysis/explain/explain.h"
#include "analysis/read/readers.h"
#include "cli/fleet/client.h"
#include "cli/fleet/host_answer.h"
#include "cli/fleet/hosts.h"
#include "cli/fleet/job_lists.h"
#include "cli/fleet/slurm.h"
#include "cli/fleet/turns.h"
#include "cli/io/command.h"
#include "cli/io/output.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "history/packing.h"

namespace ringside::cli {
namespace {

using analysis::Snapshot;

// For a whole job, which bounds the time and the memory of a verdict.
constexpr std::size_t kMostRecords = 3 << 20, kLeastRecordsOfHost = 1024;
constexpr std::size_t kMostDigests = 1 << 19, kLeastDigestsOfHost = 128;
// The same for all further questions, about single episodes.
constexpr std::size_t kMostLooks = 16, kMostHostsLookedAt = 256, kRecordsOfLook = 1 << 16,
                      kLeastRecordsOfHostInLook = 4096;
// What a host may send besides summaries, and what a process counts for, both in summaries' worth of memory.
constexpr std::size_t kAllowanceForStates = 8192, kCostOfProcess = 8;
constexpr std::size_t kMostHostsAtOnce = 512, kMostCommandsAtOnce = 64;
constexpr Nanos kTimeToReachAll = 2 * kSecond, kHangLastsWithin = 5 * kSecond;

std::string name_of(const std::string& host) { return host == Fleet::kThisHost ? host_name() : host; }

bool is_this_host(const std::string& host) {
  const std::string own = lower_case(host_name()), name = lower_case(host);
  return name == own || name == own.substr(0, own.find('.'));
}

std::string command_for(std::string command, const std::string& host, const Question& question) {
  constexpr std::string_view kPlace = "{host}";
  for (std::size_t at = 0; (at = command.find(kPlace, at)) != std::string::npos;)
    command.replace(at, kPlace.size(), without_port(host));
  return fmt::format("{} ringside why --export {}", command, question.text());
}

struct Outcome {
  std::vector<std::string> notes;
  std::string failure;
  bool is_unreachable = false;
};

void add_to(Gaps& gaps, const std::string& host, const Outcome& outcome) {
  for (const std::string& note : outcome.notes) gaps.problems.push_back({host, note, false});
  if (outcome.failure.empty()) return;
  gaps.problems.push_back({host, outcome.failure, true});
  gaps.unanswered.push_back(host);
  if (outcome.is_unreachable) gaps.unreachable.push_back(host);
}

// The others have failed as victims do, and no rank of theirs is the cause.
void blame_lost_host(const std::string& host, analysis::JobReport& job) {
  std::vector<analysis::Finding>& findings = job.verdict.findings;
  const auto names_another = [](const analysis::Finding& one) {
    const auto* hang = one.as<analysis::Hang>();
    return one.is_fatal() && (!hang || (hang->cause != analysis::Hang::Cause::kMissing &&
                                        hang->cause != analysis::Hang::Cause::kUnknown));
  };
  if (job.verdict.ending != analysis::JobEnding::kFailed || job.missing_ranks.empty() ||
      std::ranges::any_of(findings, names_another))
    return;
  std::erase_if(findings, [](const analysis::Finding& one) { return one.is_fatal(); });
  std::erase_if(job.verdict.doubts, [](const analysis::Doubt& doubt) {
    return std::holds_alternative<analysis::doubt::UnknownEnd>(doubt);
  });
  findings.insert(
      findings.begin(),
      {.rank = {job.missing_ranks.size() == 1 ? job.missing_ranks.front() : -1, false, host},
       .suspects = job.missing_ranks,
       .period = {job.progress.end, job.progress.end},
       .details = analysis::Crash{.how = analysis::Crash::How::kHostLost, .victims = job.coverage.ranks}});
}

// A host that has died leaves ranks with no record, for which the others wait.
void add_silence(const Gaps& gaps, analysis::JobReport& job) {
  if (gaps.unanswered.empty()) return;
  job.verdict.add(analysis::doubt::SilentHosts{gaps.unanswered});
  if (gaps.unanswered.size() == 1 && gaps.unreachable.size() == 1)
    blame_lost_host(without_port(gaps.unreachable.front()), job);
  for (analysis::Finding& finding : job.verdict.findings) {
    auto* hang = std::get_if<analysis::Hang>(&finding.details);
    if (!hang || hang->cause != analysis::Hang::Cause::kMissing || finding.rank.has_file) continue;
    for (const std::string& host : gaps.unreachable) hang->silent_hosts.push_back(without_port(host));
    if (gaps.unanswered.size() == 1 && hang->silent_hosts.size() == 1)
      finding.rank.host = hang->silent_hosts.front();
  }
}

// Some suspects and a few of those that wait, unless their stacks are fresh.
std::vector<const analysis::Process*> wanted_for_stacks(const analysis::Job& job,
                                                        const analysis::Finding& hang) {
  constexpr std::size_t kSuspects = 4, kPeers = 2;
  constexpr Nanos kStackIsFreshFor = 60 * kSecond;
  const auto& details = *hang.as<analysis::Hang>();
  std::vector<const analysis::Process*> wanted;
  const auto add = [&](const std::vector<int>& ranks, std::size_t most) {
    for (const analysis::Rank& rank : job.ranks)
      if (most > 0 && std::ranges::count(ranks, rank.number) > 0 &&
          std::ranges::count(wanted, rank.process) == 0) {
        wanted.push_back(rank.process);
        --most;
      }
  };
  add(hang.suspects, kSuspects);
  if (wanted.empty()) return {};
  add(details.waiting.empty() ? details.in_call : details.waiting, kPeers);
  const Nanos fresh_from = std::max(hang.period.start, hang.period.end - kStackIsFreshFor);
  std::erase_if(wanted, [&](const analysis::Process* process) {
    const analysis::CaptureHeader& last = process->captures.back();
    return last.reason == text_of(Liveness::kExited) ||
           std::ranges::any_of(process->readings_of(Measure::kThreads),
                               [&](const Reading& one) { return one.start >= fresh_from; });
  });
  return wanted;
}

}  // namespace

void note_warnings(const Prometheus& database, Gaps& gaps) {
  for (const std::string& warning : database.take_warnings())
    gaps.problems.push_back({"--prometheus", "its answer may be partial: " + warning, false});
}

Fleet::Fleet(FleetOptions options, Asker asker) : options_(std::move(options)), asker_(asker) {
  allow_most_open_files();
}

std::vector<std::string> Fleet::hosts_for(Question& question, Gaps& gaps) const {
  const std::string name = question.job.value_or("");
  const bool has_hosts =
      !options_.hosts.empty() || !options_.prometheus.url.empty() || !options_.history_dir.empty();
  const std::optional<SlurmJob> slurm =
      has_hosts && name.find_first_of("_+") == std::string::npos ? std::nullopt : slurm_job(name);
  std::vector<std::string> hosts;
  for (const std::string& id : slurm ? slurm->ids : std::vector<std::string>()) {
    question.job = id;
    hosts = hosts_of(question, slurm->hosts, gaps);
    if (Gaps ignored; slurm->ids.size() == 1 || !jobs_on(hosts, question, ignored).empty()) break;
  }
  return slurm ? hosts : hosts_of(question, {}, gaps);
}

std::vector<std::string> Fleet::hosts_of(const Question& question, std::vector<std::string> in_slurm,
                                         Gaps& gaps) const {
  if (!options_.hosts.empty()) return options_.hosts;
  if (!options_.prometheus.url.empty()) {
    const Prometheus database(options_);
    std::vector<std::string> hosts = hosts_from(database, question);
    note_warnings(database, gaps);
    return hosts;
  }
  if (in_slurm.empty() && !options_.exec.empty())
    throw std::runtime_error("--exec needs the hosts, from --hosts, --prometheus or a job that Slurm knows");
  if (in_slurm.empty() || !options_.history_dir.empty()) return {kThisHost};
  if (!credentials_.has_secret() && options_.exec.empty())
    std::ranges::replace_if(in_slurm, is_this_host, kThisHost);
  return in_slurm;
}

std::string Fleet::bytes_from(const std::string& host, std::string_view path,
                              const Question& question) const {
  if (host == kThisHost) return ask_this_host(question, options_.history_dir).bytes();
  // It answers from an agent and from the maps.
  if (!options_.exec.empty())
    return unless_busy(output_of({"sh", "-c", command_for(options_.exec, host, question)}, options_.timeout,
                                 2 * question.most_answer_bytes()));
  HttpRequest request{
      .url = fmt::format("https://{}{}{}{}?{}={:d}", host, without_port(host) == host ? ":9743" : "", path,
                         question.text(), kFromWatch, asker_ == Asker::kWatch),
      .timeout = options_.timeout,
      .most_bytes = question.most_answer_bytes(),
      .posts = path == kTracePath};
  credentials_.add_to(request);
  return fetch(request);
}

void Fleet::tell_of_wait(const std::string& host) const {
  if (!has_told_of_wait_.exchange(true))
    complain(name_of(host) + " is busy with other questions; waiting for a turn");
}

void Fleet::ask(const std::vector<std::string>& hosts, std::string_view path, const Question& question,
                const Take& take, Gaps& gaps) const {
  std::counting_semaphore<> cores(std::clamp(std::thread::hardware_concurrency(), 1U, 8U));
  const auto take_all = [&](std::size_t index, const std::string& bytes) {
    Answer answer = Answer::parse(bytes);
    std::size_t allowance = 2 * (question.records + question.digests) + kAllowanceForStates;
    for (const std::string& packed : answer.snapshots) {
      Snapshot snapshot = history::unpack_snapshot(packed, std::min(question.records, kMostRecordsOfProcess));
      const std::size_t cost = kCostOfProcess + snapshot.summaries.size() + snapshot.digests.size() +
                               snapshot.state.communicators.size() + snapshot.state.open.size() +
                               snapshot.covered.size() / 8 +
                               snapshot.environment.size() / sizeof(ringside_summary);
      if (cost > allowance)
        return std::vector<std::string>{"only its latest processes were taken; narrow --from and --to"};
      allowance -= cost;
      snapshot.path = fmt::format("{}, pid {}", name_of(hosts[index]), snapshot.process.pid);
      take(index, snapshot);
    }
    return std::move(answer.notes);
  };
  std::vector<Outcome> outcomes(hosts.size());
  std::atomic<std::size_t> next = 0;
  const auto ask_some = [&] {
    for (std::size_t index = 0; (index = next++) < hosts.size();) {
      try {
        std::string bytes;
        wait_for_turn([&] { bytes = bytes_from(hosts[index], path, question); },
                      [&] { tell_of_wait(hosts[index]); });
        cores.acquire();
        const std::unique_ptr<decltype(cores), void (*)(decltype(cores)*)> held(
            &cores, [](auto* all) { all->release(); });
        outcomes[index].notes = take_all(index, bytes);
      } catch (const std::exception& error) {
        outcomes[index] = {{}, error.what(), dynamic_cast<const Unreachable*>(&error) != nullptr};
      }
    }
  };
  std::vector<std::jthread> threads;
  try {
    while (threads.size() + 1 <
           std::min(hosts.size(), options_.exec.empty() ? kMostHostsAtOnce : kMostCommandsAtOnce))
      threads.emplace_back(ask_some);
  } catch (const std::system_error&) {
    // A login node limits threads, and fewer only take longer.
  }
  ask_some();
  threads.clear();
  for (std::size_t index = 0; index < hosts.size(); ++index)
    add_to(gaps, name_of(hosts[index]), outcomes[index]);
}

std::vector<SeenJob> Fleet::jobs_on(const std::vector<std::string>& hosts, Question question,
                                    Gaps& gaps) const {
  question.records = 0;
  std::mutex mutex;
  std::map<std::pair<std::string, uid_t>, SeenJob> by_name;
  const auto take = [&](std::size_t host, const Snapshot& snapshot) {
    const std::string name = text_of(snapshot.process.job);
    const std::lock_guard lock(mutex);
    SeenJob& job = by_name.try_emplace({name, snapshot.user}, SeenJob{name, snapshot.user}).first->second;
    job.hosts.insert(hosts[host]);
    ++job.processes;
    job.period = {std::min(job.period.start, checked_time(snapshot.process.start_unix_ns)),
                  std::max(job.period.end, snapshot.heartbeat)};
    job.is_running |= is_alive(snapshot.liveness);
  };
  ask(hosts, kSnapshotsPath, question, take, gaps);
  std::vector<SeenJob> jobs;
  jobs.reserve(by_name.size());
  for (auto& [key, job] : by_name) jobs.push_back(std::move(job));
  std::ranges::stable_sort(jobs, std::greater(),
                           [](const SeenJob& job) { return std::pair(job.is_running, job.period.start); });
  return jobs;
}

void Fleet::add_stacks(analysis::Job& job, const HostsOfProcesses& hosts, const Question& question,
                       analysis::Finding& hang, Gaps& gaps) const {
  constexpr std::size_t kRecordsForStacks = 1024;
  Question further{.records = kRecordsForStacks, .user = question.user, .job = question.job};
  std::map<std::string, std::vector<std::int32_t>> pids;
  for (const analysis::Process* process : wanted_for_stacks(job, hang))
    pids[hosts.at(process->identity().process())].push_back(
        static_cast<std::int32_t>(process->identity().pid));
  // Containers on different hosts have equal pids, so each host gets its own question.
  for (const auto& [host, own] : pids) {
    further.stacks_of = own;
    Gaps more;
    ask(
        {host}, kSnapshotsPath, further,
        [&job](std::size_t /*host*/, const Snapshot& snapshot) {
          analysis::Capture capture = capture_of(snapshot);
          for (analysis::Process& process : job.processes)
            if (process.identity().process() == capture.process())
              process.add_readings(std::exchange(capture.readings, {}));
        },
        more);
    for (const analysis::FileProblem& problem : more.problems)
      gaps.problems.push_back({problem.path, problem.cause, false});
  }
  if (!pids.empty()) explain(job, hang);
}

std::deque<analysis::Job> Fleet::jobs_from(const std::vector<std::string>& hosts, const Question& question,
                                           HostsOfProcesses& hosts_of_processes, Gaps& gaps) const {
  std::mutex mutex;
  std::map<std::pair<analysis::ProcessKey, uid_t>, analysis::Capture> found;  // a host may have two names
  const auto take = [&](std::size_t host, const Snapshot& snapshot) {
    analysis::Capture capture = capture_of(snapshot);
    // A host that answers late has not been asked about the time since.
    for (analysis::Capture& summaries : capture.summaries)
      if (!snapshot.is_cut_off)
        summaries.unrecorded = analysis::common_to(summaries.unrecorded, {question.period});
    const std::lock_guard lock(mutex);
    hosts_of_processes.try_emplace(capture.process(), hosts[host]);
    found.try_emplace({capture.process(), capture.map_user}, std::move(capture));
  };
  ask(hosts, kSnapshotsPath, question, take, gaps);
  std::vector<analysis::Capture> captures;
  captures.reserve(found.size());
  while (!found.empty()) captures.push_back(std::move(found.extract(found.begin()).mapped()));
  std::deque<analysis::Job> jobs = assemble_jobs(std::move(captures));
  topology_.place(jobs);
  return jobs;
}

// A host that fails to answer now leaves a hole, and the episode keeps what its digests say.
analysis::CloserLook Fleet::closer_look(const HostsOfProcesses& hosts_of_processes,
                                        const Question& question) const {
  return [this, &hosts_of_processes, user = question.user, job = question.job, looks = std::size_t{0},
          hosts_asked = std::size_t{0}](analysis::Period period,
                                        const std::vector<const analysis::Process*>& processes) mutable {
    std::set<std::string> hosts;
    for (const analysis::Process* process : processes)
      hosts.insert(hosts_of_processes.at(process->identity().process()));
    if (looks == kMostLooks || hosts_asked + hosts.size() > kMostHostsLookedAt)
      return std::deque<analysis::Job>();
    ++looks;
    hosts_asked += hosts.size();
    const std::size_t records = std::max(kRecordsOfLook / hosts.size(), kLeastRecordsOfHostInLook);
    HostsOfProcesses answered;
    Gaps gaps;
    return jobs_from({hosts.begin(), hosts.end()},
                     {.period = period, .records = records, .user = user, .job = job}, answered, gaps);
  };
}

analysis::Report Fleet::report_on(const std::vector<std::string>& hosts, Question question,
                                  analysis::HeatMaps heat_maps, Gaps& gaps) const {
  const std::size_t sharing = std::max<std::size_t>(hosts.size(), 1);
  question.records = std::clamp((question.records > 0 ? question.records : kMostRecords) / sharing,
                                kLeastRecordsOfHost, kMostRecordsOfHost);
  question.digests = std::clamp(kMostDigests / sharing, kLeastDigestsOfHost, kMostDigestsOfHost);
  const analysis::Period asked = question.period;
  const Nanos asked_at = unix_now();
  // Hosts are asked one after another, and must thin out alike.
  question.period.end = std::min(asked.end, asked_at);
  HostsOfProcesses hosts_of_processes;
  std::deque<analysis::Job> jobs = jobs_from(hosts, question, hosts_of_processes, gaps);
  // `watch` asks about so short a time that it has all the summaries already.
  analysis::Report report = make_report(
      jobs, heat_maps, asked, asker_ == Asker::kWatch ? nullptr : closer_look(hosts_of_processes, question));
  if (!report.jobs.empty() && !probes_off_.has(ProbeKind::kStack))
    for (analysis::Finding& finding : report.jobs.back().verdict.findings) {
      const auto job = std::find_if(jobs.rbegin(), jobs.rend(),
                                    [&](const analysis::Job& one) { return one.comm(finding.comm.hash); });
      if (finding.as<analysis::Hang>() && job != jobs.rend() &&
          finding.period.end >= asked_at - kHangLastsWithin)
        add_stacks(*job, hosts_of_processes, question, finding, gaps);
    }
  report.file_problems = gaps.problems;
  report.leads_with_times = true;
  if (!report.jobs.empty()) add_silence(gaps, report.jobs.back());
  return report;
}

void Fleet::trace(const std::vector<std::string>& hosts, Question question, Gaps& gaps) const {
  question.period.start = unix_now() + kTimeToReachAll;
  ask(
      hosts, kTracePath, question, [](std::size_t /*host*/, const Snapshot& /*snapshot*/) {}, gaps);
}

}  // namespace ringside::cli
