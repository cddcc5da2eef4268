#include <csignal>
#include <thread>

#include "analysis/render/render.h"
#include "cli/fleet/client.h"
#include "cli/fleet/fleet.h"
#include "cli/fleet/job_lists.h"
#include "cli/fleet/ledger_series.h"
#include "cli/fleet/server.h"
#include "cli/fleet/turns.h"
#include "cli/host/users.h"
#include "cli/io/inputs.h"
#include "cli/io/output.h"
#include "cli/io/values.h"
#include "cli/options/commands.h"
#include "cli/watch/accounts.h"
#include "cli/watch/board.h"
#include "cli/watch/kept_reports.h"
#include "common/base/hash.h"
#include "common/base/process.h"

namespace ringside::cli {
namespace {

// A job that was slow from its start does not look wrong in the metrics.
constexpr Nanos kJudgeEachWithin = 300 * kSecond;
// Prometheus can tell of a job's end this long after it.
constexpr Nanos kEndIsKnownWithin = 300 * kSecond;
// How far back the ledger goes for a job that the database has no count of.
constexpr Nanos kLongestCatchUp = 24 * 3600 * kSecond;
// Counting waits this long for a host that is silent.
constexpr Nanos kWaitForSilentHost = 600 * kSecond;
// As many summaries as a round's window has, in a busy job. Digests fill their gaps.
constexpr std::size_t kRecordsToCatchUp = 1 << 20;

struct WatchMetrics final : prometheus::Collectable {
  std::vector<prometheus::MetricFamily> Collect() const override {
    Families families;
    board.collect(families);
    accounts.collect(families);
    return std::move(families).take();
  }

  Board board;
  Accounts accounts;
};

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
        database_(options.fleet.prometheus.url.empty() ? nullptr
                                                       : std::make_unique<Prometheus>(options.fleet)),
        kept_(options.reports_dir.empty() ? nullptr : std::make_unique<KeptReports>(options.reports_dir)),
        server_(with_public_host(options), metrics_,
                [this](const Request& request) { return respond(request); }) {
    std::string url = options.url.empty() ? server_.url() : options.url;
    for (const std::string every_address : {"//0.0.0.0:", "//[::]:"})
      if (const std::size_t at = url.find(every_address); at != std::string::npos)
        url.replace(at, every_address.size(), "//" + host_name() + ":");
    board_.set_url(url);
    flush_output();
  }

  void run_round() try {
    Gaps gaps;
    const Nanos began = unix_now();
    const std::map<std::string, ListedJob> listed = list_jobs(gaps);
    if (is_first_round_) resume_counts(listed);
    follow(listed);
    const std::set<std::string> suspicious =
        options_.fleet.hosts.empty() ? jobs_that_look_wrong(*database_) : std::set<std::string>();
    for (auto entry = followed_.begin(); entry != followed_.end();) {
      auto& [name, job] = *entry;
      const bool is_listed = listed.contains(name) && listed.at(name).is_running;
      if (!is_listed && has_ended(name, job, gaps)) {
        entry = followed_.erase(entry);
        continue;
      }
      if (is_listed && (!options_.fleet.hosts.empty() || suspicious.contains(name) ||
                        board_.has_findings(name) || monotonic_now() >= job.next_judgement))
        judge(name, job, gaps);
      ++entry;
    }
    board_.end_round(followed_.size(), {gaps.unanswered.begin(), gaps.unanswered.end()});
    forget_old_counts(began);
    if (database_) note_warnings(*database_, gaps);
    complain_of_new(gaps.problems);
    is_first_round_ = false;
  } catch (const std::runtime_error& error) {
    board_.note_failed_round();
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
      jobs = jobs_in(*database_);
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
      if (followed_.contains(name)) counted_until_.try_emplace(name, count_from_);
    }
  }

  // Time is counted half a window late, when the steps on both its sides are seen.
  Nanos lag() const { return options_.window / 2; }

  // An earlier `watch` may have counted some of these jobs. With no database to say how far, only the time
  // that it cannot have reached is counted.
  void resume_counts(const std::map<std::string, ListedJob>& listed) {
    if (database_) {
      counted_until_ = ends_of_counts(*database_, {unix_now() - kLongestCatchUp, unix_now()});
      count_from_ = unix_now() - kLongestCatchUp;
      return;
    }
    count_from_ = started_ - lag();
    for (const auto& [name, job] : listed)
      if (!job.is_running) counted_until_[name] = started_;
  }

  // A job that is new in a later round began after this one, less what a listing can lag.
  void forget_old_counts(Nanos round_began) {
    count_from_ = std::max(count_from_, round_began - kEndIsKnownWithin);
    std::erase_if(counted_until_, [this](const auto& entry) {
      return entry.second < count_from_ && !followed_.contains(entry.first);
    });
    metrics_->accounts.forget_old();
  }

  struct Judgement {
    Nanos from, asked_at;
    analysis::Report report;
    bool has_silent_host;
  };

  Judgement judgement_of(const FollowedJob& job, const Question& question, Gaps& gaps,
                         analysis::HeatMaps heat_maps = analysis::HeatMaps::kLeaveOut) const {
    Gaps own;
    Judgement judged{question.period.start, unix_now(),
                     fleet_.report_on({job.hosts.begin(), job.hosts.end()}, question, heat_maps, own), false};
    judged.has_silent_host = !own.unanswered.empty();
    std::ranges::copy(own.problems, std::back_inserter(gaps.problems));
    std::ranges::copy(own.unanswered, std::back_inserter(gaps.unanswered));
    return judged;
  }

  // They are asked for as the job's user would, who may open them.
  void keep_reports(const std::string& name, const FollowedJob& job, const Judgement& judged,
                    Gaps& gaps) try {
    for (const analysis::JobReport& own : judged.report.jobs) {
      std::optional<std::string> page;
      for (const analysis::Finding& finding : own.verdict.findings) {
        if (!kept_ || !kept_->wants(own, finding)) continue;
        if (!page) {
          const analysis::Report report =
              judgement_of(job, {.period = {judged.from, judged.asked_at}, .user = own.user, .job = name},
                           gaps, analysis::HeatMaps::kInclude)
                  .report;
          if (report.findings().empty()) break;
          page = report_html(report);
        }
        kept_->keep(own, finding, *page);
      }
    }
  } catch (const std::runtime_error& error) {
    gaps.problems.push_back({"--reports-dir", error.what(), false});
  }

  void count(const std::string& name, const FollowedJob& job, const Judgement& latest, bool is_last,
             Gaps& gaps) {
    keep_reports(name, job, latest, gaps);
    Nanos& until = counted_until_.at(name);
    const analysis::Period stretch{until, latest.asked_at - (is_last ? 0 : lag())};
    if (stretch.length() <= 0 ||
        (latest.has_silent_host && !is_last && stretch.length() < kWaitForSilentHost))
      return;
    std::optional<Judgement> longer;
    if (stretch.start < latest.from) {
      longer = judgement_of(
          job, {.period = {stretch.start - lag(), kForever}, .records = kRecordsToCatchUp, .job = name},
          gaps);
      keep_reports(name, job, *longer, gaps);
    }
    for (const analysis::JobReport& own : (longer ? *longer : latest).report.jobs)
      if (const std::optional<analysis::Losses> losses = losses_in(stretch, own))
        metrics_->accounts.add({name, user_name(own.user)}, *losses);
    until = stretch.end;
  }

  void judge(const std::string& name, FollowedJob& job, Gaps& gaps) {
    const Judgement judged =
        judgement_of(job, {.period = {unix_now() - options_.window, kForever}, .job = name}, gaps);
    count(name, job, judged, /*is_last=*/false, gaps);
    // After a restart, those that stand are not new.
    if (board_.post(name, judged.report) && options_.traces && !is_first_round_)
      fleet_.trace({job.hosts.begin(), job.hosts.end()}, {.job = name}, gaps);
    job.next_judgement = monotonic_now() + kJudgeEachWithin;
  }

  // A job also drops out of the list when its agents, or their scrapes, fail. One that has ended gets its
  // last verdict.
  bool has_ended(const std::string& name, FollowedJob& job, Gaps& gaps) {
    const Judgement judged = judgement_of(
        job, {.period = {unix_now() - options_.window - kEndIsKnownWithin, kForever}, .job = name}, gaps);
    if (std::ranges::any_of(judged.report.jobs, &analysis::JobReport::is_running)) {
      judge(name, job, gaps);
      return false;
    }
    if (judged.report.jobs.empty() && judged.has_silent_host) {
      board_.post(name, judged.report);
      return !board_.has_findings(name) && unix_now() - counted_until_.at(name) > kWaitForSilentHost;
    }
    count(name, job, judged, /*is_last=*/true, gaps);
    board_.post_last(name, judged.report);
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

  // A finding's own link opens what was kept of it, as its culprit's host may have gone. Any other report is
  // made when it is asked for.
  Response respond(const Request& request) {
    constexpr const char* kHtml = "text/html; charset=utf-8";
    if (request.path == "/") return {200, board_.page(request.owner), kHtml};
    Question question{.user = request.owner, .job = request.parameter("job")};
    if (request.path != "/report" || !question.job) return {404, "the pages are / and /report?job=NAME\n"};
    question.job->resize(std::min(question.job->size(), sizeof(ringside_process::job) - 1));
    for (const auto& [name, time] :
         {std::pair("from", &question.period.start), std::pair("to", &question.period.end)}) {
      const std::optional<std::string> text = request.parameter(name);
      const std::optional<Nanos> moment = text ? parse_past_moment(*text) : *time;
      if (!moment) return {400, std::string(name) + " is not a time, such as 03:10 or 15m\n"};
      *time = *moment;
    }
    const auto kept_page = [&, name = *question.job](const std::string& id) {
      return kept_ ? kept_->page(name, id, request.owner) : std::nullopt;
    };
    const bool has_times = request.parameter("from") || request.parameter("to");
    const std::string id = request.parameter("finding").value_or("");
    std::optional<std::string> page = id.empty() || has_times ? std::nullopt : kept_page(id);
    if (!page)
      turns_.take(request.owner.value_or(Turns::kTokenHolder), [&] {
        Gaps gaps;
        const std::vector<std::string> hosts = fleet_for_pages_.hosts_for(question, gaps);
        const analysis::Report report =
            fleet_for_pages_.report_on(hosts, question, analysis::HeatMaps::kInclude, gaps);
        if (!report.jobs.empty()) page = report_html(report);
      });
    if (!page && !has_times) page = kept_page("");
    if (page) return {200, std::move(*page), kHtml};
    return {404, request.owner ? "no host that answered has a record of such a job of yours\n"
                               : "no host that answered has a record of that job\n"};
  }

  const WatchOptions& options_;
  const Fleet fleet_, fleet_for_pages_;
  const std::unique_ptr<const Prometheus> database_;  // may be null, like the next
  const std::unique_ptr<KeptReports> kept_;
  const std::shared_ptr<WatchMetrics> metrics_ = std::make_shared<WatchMetrics>();
  Board& board_ = metrics_->board;
  Turns turns_;
  std::map<std::string, FollowedJob> followed_;
  std::map<std::string, std::int64_t> endings_;  // as last listed
  std::map<std::string, Nanos> counted_until_;   // by job, for the ledger
  Nanos count_from_ = 0;                         // for a job that is new
  const Nanos started_ = unix_now();
  Nanos listed_at_ = started_;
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
