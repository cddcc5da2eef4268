#include <malloc.h>
#include <prometheus/text_serializer.h>

#include <atomic>
#include <csignal>

#include "analysis/text/phrases.h"
#include "cli/agent/answers.h"
#include "cli/agent/grants.h"
#include "cli/agent/map_catcher.h"
#include "cli/agent/metrics.h"
#include "cli/agent/sample_log.h"
#include "cli/io/command.h"
#include "cli/io/output.h"
#include "cli/io/output_file.h"
#include "cli/options/commands.h"
#include "common/base/text.h"
#include "common/map/store.h"

namespace ringside::cli {
namespace {

// The smallest map holds a second of a busy NIC's samples.
constexpr Nanos kRoundPeriod = 500 * kMillisecond, kTidyPeriod = 60 * kSecond;
// Past this, skipped maps are only counted, so that no user can fill the log.
constexpr std::uint64_t kSkipsLogged = 1000;

std::atomic<bool> agent_is_stopping;

void prepare_process() {
  // Every poll and scrape needs the memory of the last, and fresh pages are a tenth of the agent's time.
  mallopt(M_ARENA_MAX, 2);
  mallopt(M_MMAP_THRESHOLD, 16 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { agent_is_stopping = true; });
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  allow_most_open_files();  // each map in a file takes one
}

class Agent {
 public:
  explicit Agent(const AgentOptions& options)
      : options_(options),
        metrics_(std::make_shared<Metrics>(options)),
        // A job that has been given a map also keeps its file.
        follower_(
            {.settings = settings_, .maps_per_user = 2 * std::max(options.maps_per_user, kDeadMapsKept * 4)},
            [this](const std::string& path, const std::string& cause) {
              if (++skips_ <= kSkipsLogged) complain(path + ": skipped: " + cause);
            }) {
    if (!options.samples_dir.empty()) log_.emplace(options);
    if (!options.history_dir.empty()) history_.emplace(options, probes_.readings());
    answers_.emplace(settings_, options, history_ ? &*history_ : nullptr, probes_.readings(), starts_);
    read_maps();
    if (!options.textfile.empty()) write_textfile();
    if (!options.listen.empty())
      server_.emplace(options, metrics_,
                      [this](const Request& request) { return answers_->respond(request); });
    try {
      if (!settings_.agent_socket.empty()) answers_->listen_locally(server_ ? &*server_ : nullptr);
    } catch (const std::runtime_error& error) {
      complain(std::string("`ringside why` on this host cannot ask this agent: ") + error.what());
    }
    try {
      if (!settings_.agent_socket.empty()) grants_.emplace(settings_, options);
      if (grants_) print_line("giving BPF maps on " + settings_.agent_socket);
    } catch (const std::runtime_error& error) {
      complain(std::string("jobs get no BPF maps from this agent: ") + error.what());
    }
    flush_output();
  }

  void run() {
    Nanos next_tidy = 0, next_textfile = monotonic_now() + options_.textfile_interval;
    while (!agent_is_stopping) {
      if (grants_) {
        grants_->serve_until(monotonic_now() + kRoundPeriod);
      } else {
        usleep(kRoundPeriod / kMicrosecond);
      }
      read_maps();
      if (is_due(next_tidy, kTidyPeriod)) carry_on_after(&Agent::remove_dead);
      if (!options_.textfile.empty() && is_due(next_textfile, options_.textfile_interval))
        carry_on_after(&Agent::write_textfile);
    }
    if (history_) {
      history_->write_soon();
      read_maps();
      history_->close();
    }
    // node_exporter would go on serving it as if it were fresh.
    if (!options_.textfile.empty() &&
        std::filesystem::is_regular_file(std::filesystem::symlink_status(options_.textfile)))
      unlink(options_.textfile.c_str());
    grants_.reset();
    answers_->stop_listening();
  }

 private:
  static bool is_due(Nanos& next, Nanos period) {
    if (monotonic_now() < next) return false;
    next = monotonic_now() + period;
    return true;
  }

  void carry_on_after(void (Agent::*chore)()) try {
    (this->*chore)();
  } catch (const std::runtime_error& error) {
    if (std::exchange(last_error_, error.what()) != error.what()) complain(error.what());
  }

  void read_maps() {
    catcher_.hand_to(follower_);
    if (history_ && history_->begin_round()) follower_.visit_ended_again();
    follower_.poll([this](const analysis::MapReading& reading) {
      catcher_.note_read(reading.path);
      metrics_->take(reading, probes_.readings());
      probes_.take(reading);
      if (log_) log_->take(reading);
      if (history_) history_->take(reading);
    });
    // The probes' last readings of a rank that has failed come after its end.
    if (probes_.end_round()) follower_.visit_ended_again();
    if (history_)
      for (const analysis::Snapshot& snapshot : starts_.take_failed()) history_->take_failed_start(snapshot);
    if (log_) log_->end_round();
    if (history_) history_->end_round();
    HistoryCounts history = history_ ? history_->counts() : HistoryCounts();
    if (history_) history.lost_processes += catcher_.missed();
    metrics_->end_round({follower_.maps(), follower_.skipped(), catcher_.missed(),
                         grants_ ? grants_->granted : 0, grants_ ? grants_->refused : 0,
                         log_ ? log_->dropped() : 0, history, probes_.health()});
  }

  void remove_dead() {
    remove_old_maps(settings_);
    if (grants_) grants_->remove_old_maps();
  }

  void write_textfile() {
    OutputFile file(options_.textfile, {});
    file.write(prometheus::TextSerializer().Serialize(metrics_->Collect()));
    file.commit();
  }

  const AgentOptions& options_;
  Settings settings_ = checked_settings();
  std::shared_ptr<Metrics> metrics_;
  std::uint64_t skips_ = 0;
  std::string last_error_;
  analysis::MapFollower follower_;
  MapCatcher catcher_{settings_};
  Probes probes_{{options_.sysfs, options_.node}, settings_.probes_off};
  StartRecords starts_{settings_};
  std::optional<SampleLog> log_;
  std::optional<Grants> grants_;
  std::optional<History> history_;
  std::optional<Answers> answers_;
  std::optional<Server> server_;
};

}  // namespace

int agent(const AgentOptions& options) {
  prepare_process();
  Agent running(options);
  running.run();
  std::_Exit(kDone);  // the server's threads would take seconds to notice a stop
}

}  // namespace ringside::cli
