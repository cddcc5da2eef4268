#include <csignal>
#include <thread>

#include "analysis/render/render.h"
#include "cli/commands.h"
#include "cli/fleet/client.h"
#include "cli/fleet/fleet.h"
#include "cli/fleet/prometheus.h"
#include "cli/fleet/server.h"
#include "cli/fleet/turns.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/values.h"
#include "cli/watch/board.h"
#include "common/base/hash.h"
#include "common/base/process.h"

namespace ringside::cli {
namespace {

// A job that was slow from its start does not look wrong in the metrics.
constexpr Nanos kJudgeEachWithin = 300 * kSecond;
// Any job stands still for a moment, as at a checkpoint.
constexpr Nanos kLeastHang = 15 * kSecond;

using HostsByJob = std::map<std::string, std::vector<std::string>>;

// Its certificate must have the name that is in its links.
ServerOptions with_public_host(const WatchOptions& options) {
  ServerOptions server = options.server;
  const std::string url =
      options.url.empty() ? server.listen.substr(0, server.listen.rfind(':')) : options.url;
  server.public_host = url == "0.0.0.0" || url == "[::]" ? host_name() : host_in_url(url);
  return server;
}

class Watch {
 public:
  explicit Watch(const WatchOptions& options)
      : options_(options),
        fleet_(options.fleet, Fleet::Asker::kWatch),
        fleet_for_pages_(options.fleet, Fleet::Asker::kPerson),
        server_(with_public_host(options), board_,
                [this](const Request& request) { return respond(request); }) {
    std::string url = options.url.empty() ? server_.url() : options.url;
    for (const std::string every_address : {"//0.0.0.0:", "//[::]:"})
      if (const std::size_t at = url.find(every_address); at != std::string::npos)
        url.replace(at, every_address.size(), "//" + host_name() + ":");
    board_->set_url(url);
    flush_output();
  }

  void run_round() try {
    Gaps gaps;
    HostsByJob jobs = running_jobs(gaps);
    std::erase_if(jobs, [this](const auto& entry) { return !is_in_shard(entry.first); });
    const std::set<std::string> suspicious =
        options_.fleet.hosts.empty() ? jobs_that_look_wrong(options_.fleet) : std::set<std::string>();
    std::set<std::string> running;
    for (const auto& [job, hosts] : jobs) {
      running.insert(job);
      if (!options_.fleet.hosts.empty() || suspicious.contains(job) || board_->has_findings(job) ||
          monotonic_now() >= next_judgement_[job])
        judge(job, hosts, gaps);
    }
    std::erase_if(next_judgement_, [&](const auto& entry) { return !running.contains(entry.first); });
    board_->end_round(running, {gaps.unanswered.begin(), gaps.unanswered.end()});
    complain_of_new(gaps.problems);
    hosts_before_ = std::move(jobs);
    is_first_round_ = false;
  } catch (const std::runtime_error& error) {
    board_->note_failed_round();
    complain_of_new({{"this round", error.what(), true}});
  }

 private:
  bool is_in_shard(const std::string& job) const {
    std::uint64_t hash = 0;
    for (const unsigned char letter : job) hash = hash_words(hash, letter);
    return hash % options_.shard.count == options_.shard.index % options_.shard.count;
  }

  // A host that has died drops out of every list, but its job's verdict must miss it.
  HostsByJob running_jobs(Gaps& gaps) {
    HostsByJob jobs;
    if (options_.fleet.hosts.empty()) {
      jobs = running_jobs_in_prometheus(options_.fleet);
    } else {
      for (const SeenJob& job :
           fleet_.jobs_on(options_.fleet.hosts, {{unix_now() - options_.window, kForever}}, gaps))
        if (job.is_running) jobs[job.name].insert(jobs[job.name].end(), job.hosts.begin(), job.hosts.end());
    }
    for (auto& [job, hosts] : jobs) {
      std::set<std::string> all(hosts.begin(), hosts.end());
      all.insert(hosts_before_[job].begin(), hosts_before_[job].end());
      hosts.assign(all.begin(), all.end());
    }
    return jobs;
  }

  void judge(const std::string& job, const std::vector<std::string>& hosts, Gaps& all_gaps) {
    const Question question{.period = {unix_now() - options_.window, kForever}, .job = job};
    Gaps gaps;
    const analysis::Report report = fleet_.report_on(hosts, question, analysis::HeatMaps::kLeaveOut, gaps);
    std::vector<const analysis::Finding*> findings;
    for (const auto& [index, finding] : report.findings())
      if (!finding->as<analysis::Hang>() || finding->period.length() >= kLeastHang)
        findings.push_back(finding);
    // After a restart, those that stand are not new.
    if (board_->post(job, findings) && options_.traces && !is_first_round_)
      fleet_.trace(hosts, question, gaps);
    next_judgement_[job] = monotonic_now() + kJudgeEachWithin;
    std::ranges::copy(gaps.problems, std::back_inserter(all_gaps.problems));
    std::ranges::copy(gaps.unanswered, std::back_inserter(all_gaps.unanswered));
  }

  void complain_of_new(std::vector<analysis::FileProblem> problems) {
    const std::set<std::string> told = std::exchange(problems_told_, {});
    std::erase_if(problems, [&](const analysis::FileProblem& problem) {
      const std::string text = problem.path + problem.cause;
      return !problems_told_.insert(text).second || told.contains(text);
    });
    complain_of(problems);
  }

  // A report is made when it is asked for, so that its link outlives the finding and this process.
  Response respond(const Request& request) {
    constexpr const char* kHtml = "text/html; charset=utf-8";
    if (request.path == "/") return {200, board_->page(), kHtml};
    Question question{.job = request.parameter("job")};
    if (request.path != "/report" || !question.job) return {404, "the pages are / and /report?job=NAME\n"};
    question.job->resize(std::min(question.job->size(), sizeof(ringside_process::job) - 1));
    for (const auto& [name, time] :
         {std::pair("from", &question.period.start), std::pair("to", &question.period.end)}) {
      const std::optional<std::string> text = request.parameter(name);
      const std::optional<Nanos> moment = text ? parse_past_moment(*text) : *time;
      if (!moment) return {400, std::string(name) + " is not a time, such as 03:10 or 15m\n"};
      *time = *moment;
    }
    Response response;
    turns_.take(Turns::kTokenHolder, [&] {
      Gaps gaps;
      const analysis::Report report = fleet_for_pages_.report_on(
          fleet_for_pages_.hosts_for(question), question, analysis::HeatMaps::kInclude, gaps);
      response = report.jobs.empty() ? Response{404, "no host that answered has a record of that job\n"}
                                     : Response{200, report_html(report), kHtml};
    });
    return response;
  }

  const WatchOptions& options_;
  const Fleet fleet_, fleet_for_pages_;
  std::shared_ptr<Board> board_ = std::make_shared<Board>();
  Turns turns_;
  HostsByJob hosts_before_;
  std::map<std::string, Nanos> next_judgement_;
  std::set<std::string> problems_told_;
  bool is_first_round_ = true;
  Server server_;
};

}  // namespace

int watch(const WatchOptions& options) {
  // It has nothing to save.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { std::_Exit(kDone); });
  std::signal(SIGPIPE, SIG_IGN);
  Watch running(options);
  while (true) {
    const Nanos next = monotonic_now() + options.interval;
    running.run_round();
    std::this_thread::sleep_for(std::chrono::nanoseconds(next - monotonic_now()));
  }
}

}  // namespace ringside::cli
