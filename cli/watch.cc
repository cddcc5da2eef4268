#include <csignal>
#include <thread>

#include "analysis/render/render.h"
#include "cli/fleet/client.h"
#include "cli/fleet/fleet.h"
#include "cli/fleet/prometheus.h"
#include "cli/fleet/server.h"
#include "cli/fleet/turns.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/values.h"
#include "cli/options/commands.h"
#include "cli/watch/board.h"
#include "common/base/hash.h"
#include "common/base/process.h"

namespace ringside::cli {
namespace {

// A job that was slow from its start does not look wrong in the metrics.
constexpr Nanos kJudgeEachWithin = 300 * kSecond;
// Prometheus can tell of a job's end this long after it.
constexpr Nanos kEndIsKnownWithin = 300 * kSecond;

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
    const std::map<std::string, ListedJob> listed = list_jobs(gaps);
    follow(listed);
    const std::set<std::string> suspicious =
        options_.fleet.hosts.empty() ? jobs_that_look_wrong(options_.fleet) : std::set<std::string>();
    for (auto entry = followed_.begin(); entry != followed_.end();) {
      auto& [name, job] = *entry;
      const bool is_listed = listed.contains(name) && listed.at(name).is_running;
      if (!is_listed && has_ended(name, job, gaps)) {
        entry = followed_.erase(entry);
        continue;
      }
      if (is_listed && (!options_.fleet.hosts.empty() || suspicious.contains(name) ||
                        board_->has_findings(name) || monotonic_now() >= job.next_judgement))
        judge(name, job, gaps);
      ++entry;
    }
    board_->end_round(followed_.size(), {gaps.unanswered.begin(), gaps.unanswered.end()});
    complain_of_new(gaps.problems);
    is_first_round_ = false;
  } catch (const std::runtime_error& error) {
    board_->note_failed_round();
    complain_of_new({{"this round", error.what(), true}});
  }

 private:
  struct FollowedJob {
    std::set<std::string> hosts;  // one that has died drops out of every list, but the verdict must miss it
    Nanos next_judgement = 0;
  };

  bool is_in_shard(const std::string& job) const {
    std::uint64_t hash = 0;
    for (const unsigned char letter : job) hash = hash_words(hash, letter);
    return hash % options_.shard.count == options_.shard.index % options_.shard.count;
  }

  std::map<std::string, ListedJob> list_jobs(Gaps& gaps) {
    std::map<std::string, ListedJob> jobs;
    if (options_.fleet.hosts.empty()) {
      jobs = jobs_in_prometheus(options_.fleet);
    } else {
      const Nanos since = std::exchange(listed_at_, unix_now()) - options_.window;
      for (const SeenJob& seen : fleet_.jobs_on(options_.fleet.hosts, {{since, kForever}}, gaps)) {
        ListedJob& job = jobs[seen.name];
        job.hosts.insert(seen.hosts.begin(), seen.hosts.end());
        job.is_running |= seen.is_running;
        if (!seen.is_running) job.endings = std::max(job.endings, seen.period.end);
      }
    }
    std::erase_if(jobs, [this](const auto& entry) { return !is_in_shard(entry.first); });
    return jobs;
  }

  // A job can begin and end between two rounds.
  void follow(const std::map<std::string, ListedJob>& listed) {
    std::map<std::string, std::int64_t> before = std::exchange(endings_, {});
    for (const auto& [name, job] : listed) {
      const bool has_new_ending = (endings_[name] = job.endings) > before[name];
      if (job.is_running || has_new_ending) followed_[name].hosts.insert(job.hosts.begin(), job.hosts.end());
      if (has_new_ending) followed_[name].next_judgement = 0;
    }
  }

  analysis::Report report_on(const std::string& name, const FollowedJob& job, Nanos window,
                             Gaps& gaps) const {
    Gaps own;
    analysis::Report report = fleet_.report_on({job.hosts.begin(), job.hosts.end()},
                                               {.period = {unix_now() - window, kForever}, .job = name},
                                               analysis::HeatMaps::kLeaveOut, own);
    std::ranges::copy(own.problems, std::back_inserter(gaps.problems));
    std::ranges::copy(own.unanswered, std::back_inserter(gaps.unanswered));
    return report;
  }

  void judge(const std::string& name, FollowedJob& job, Gaps& gaps) {
    // After a restart, those that stand are not new.
    if (board_->post(name, report_on(name, job, options_.window, gaps)) && options_.traces &&
        !is_first_round_)
      fleet_.trace({job.hosts.begin(), job.hosts.end()}, {.job = name}, gaps);
    job.next_judgement = monotonic_now() + kJudgeEachWithin;
  }

  // A job also drops out of the list when its agents, or their scrapes, fail. One that has ended gets its
  // last verdict.
  bool has_ended(const std::string& name, FollowedJob& job, Gaps& gaps) {
    const std::size_t silent_before = gaps.unanswered.size();
    const analysis::Report report = report_on(name, job, options_.window + kEndIsKnownWithin, gaps);
    if (std::ranges::any_of(report.jobs, &analysis::JobReport::is_running)) {
      judge(name, job, gaps);
      return false;
    }
    if (report.jobs.empty() && gaps.unanswered.size() > silent_before) {
      board_->post(name, report);
      return !board_->has_findings(name);
    }
    board_->post_last(name, report);
    return true;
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
  std::map<std::string, FollowedJob> followed_;
  std::map<std::string, std::int64_t> endings_;  // as last listed
  Nanos listed_at_ = unix_now();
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
