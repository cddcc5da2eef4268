// Plays days of a training job in minutes, through the plugin's own digests and summaries and into real maps.
// It can copy those to a history, as an agent does. tests/accuracy/long_runs.py writes its input.
#include <iostream>
#include <random>

#include "common/base/process.h"
#include "common/base/text.h"
#include "history/budget.h"
#include "history/file.h"
#include "history/thinning.h"
#include "history/writing.h"
#include "plugin/map/create.h"
#include "plugin/sample/digester.h"
#include "plugin/sample/summarizer.h"

using namespace ringside;

namespace {

// Times count from the job's start.
struct Fault {
  int rank;  // or -1 for all
  Nanos from, until;
  double work_added, wire_added;  // as shares of a usual step
  Nanos stop, every;
};

struct Plan {
  int ranks, gpus_per_host, has_stamps;
  Nanos start, length, step;
  int calls_in_step;
  double jitter, wander;  // of each rank in each step; of all links, for seconds at a time
  unsigned seed;
  std::uint64_t history_bytes;
  int block_in;  // far from the faults and the ends, only one block in this many gets summaries
  std::vector<Fault> faults;
};

Plan read_plan() {
  Plan plan{};
  std::cin >> plan.ranks >> plan.gpus_per_host >> plan.has_stamps >> plan.start >> plan.length >> plan.step >>
      plan.calls_in_step >> plan.jitter >> plan.wander >> plan.seed >> plan.history_bytes >> plan.block_in;
  for (Fault fault{}; std::cin >> fault.rank >> fault.from >> fault.until >> fault.work_added >>
                      fault.wire_added >> fault.stop >> fault.every;)
    plan.faults.push_back(fault);
  return plan;
}

// One of a ring.
class PlayedRank {
 public:
  PlayedRank(const Plan& plan, int rank)
      : plan_(plan),
        comm_{
            .id = 1, .hash = 7, .rank = rank, .ranks = plan.ranks, .nodes = plan.ranks / plan.gpus_per_host} {
    ringside_process process = identify_this_process("long");
    process.pid += rank;
    process.start_unix_ns = plan.start;
    process.rank = rank;
    process.world_size = plan.ranks;
    copy_text(process.host, "gpu" + std::to_string(rank / plan.gpus_per_host));
    StoredMap stored = create_map_file(read_settings(), process);
    header_ = &stored.layout().header;
    map_.add(std::move(stored));
    const ringside_communicator row{comm_.hash, rank, comm_.ranks, comm_.nodes};
    map_.write_state({&row, 1}, {}, 0);
  }

  // `wire` is the time of its own send.
  void all_reduce(std::uint64_t seq, std::uint64_t bytes, Nanos arrival, Nanos end, Nanos wire,
                  bool summarizes) {
    Event event{.kind = Kind::kColl,
                .source = plan_.has_stamps != 0 ? Source::kGpu : Source::kProxy,
                .function = Name::kAllReduce,
                .rank = comm_.rank,
                .task = (seq + 1) * kMaxThreads,
                .seq = seq,
                .origin = arrival,
                .start = arrival,
                .end = end,
                .bytes = bytes};
    event.task_facts = {.data_ready = arrival};
    digester_.on_task(event, comm_);
    if (!summarizes) return;
    // Real times have noise, and so take room in a history. These have it in fields that no verdict reads.
    const auto noise = [this](int bits) { return static_cast<Nanos>(noise_() >> (64 - bits)); };
    for (Nanos& wait : event.waits) wait = noise(62);
    if (plan_.has_stamps != 0) event.task_facts.data_ready = noise(48);
    summarizer_.on_other(event, comm_);
    event.source = Source::kProxy;
    event.channel = 0;
    event.transfer = {};
    event.origin = noise(60);
    event.peer = (comm_.rank + comm_.ranks - plan_.gpus_per_host) % comm_.ranks;
    summarizer_.on_step(event, {.start = arrival, .end = end, .early = end - arrival, .bytes = bytes}, comm_);
    event.flags = flag::kSend;
    event.origin = noise(60);
    event.peer = (comm_.rank + plan_.gpus_per_host) % comm_.ranks;
    summarizer_.on_step(
        event, {.start = arrival, .end = end, .middle = end - arrival - wire, .late = wire, .bytes = bytes},
        comm_);
  }

  void advance(Nanos now) {
    digester_.advance(now, now);
    header_->heartbeat_unix_ns = plan_.start + now;
  }
  void skip_summaries(Nanos since, Nanos now) { summarizer_.note_pause(since, now); }
  void exit(Nanos now) {
    advance(now);
    digester_.stop(now);
    summarizer_.keep_latest_calls();
    map_.mark_exited();
  }

 private:
  const Plan& plan_;
  Communicator comm_;
  std::mt19937_64 noise_;
  ringside_map_header* header_ = nullptr;
  MapWriter map_;
  Summarizer summarizer_{map_, plan_.start};
  Digester digester_{map_, plan_.start, 0};
};

class PlayedJob {
 public:
  explicit PlayedJob(Plan plan) : plan_(std::move(plan)), random_(plan_.seed) {
    for (int rank = 0; rank < plan_.ranks; ++rank) ranks_.emplace_back(plan_, rank);
    if (plan_.history_bytes == 0) return;
    file_.emplace("history", plan_.history_bytes);
    history::limit_files(file_->database(), plan_.history_bytes);
  }

  void play() {
    for (Nanos written = 0, skipped_from = 0; now_ < plan_.length;) {
      const bool summarizes = is_summarized(now_ + kSummaryDelay) || is_summarized(now_);
      if (summarizes) skipped_from = now_;
      play_step(summarizes);
      for (PlayedRank& rank : ranks_)
        if (!summarizes) rank.skip_summaries(skipped_from, now_);
      if (now_ - written < (summarizes ? kSummaryPeriod / 2 : 16 * history::kBlock)) continue;
      written = now_;
      write_history();
    }
    for (PlayedRank& rank : ranks_) rank.exit(now_);
    write_history();
  }

 private:
  bool is_summarized(Nanos time) const {
    constexpr Nanos kNear = 64 * kSecond;
    const auto is_near = [time](const Fault& fault) {
      return fault.rank >= 0 && time > fault.from - kNear && time < fault.until + kNear;
    };
    return history::block_of(plan_.start + time) % plan_.block_in == 0 || time < kNear ||
           time > plan_.length - 10 * kNear || std::ranges::any_of(plan_.faults, is_near);
  }

  // Layers of one size, and then an optimizer with a call of its own.
  void play_step(bool summarizes) {
    constexpr double kOfWire = 0.2, kOfOptimizer = 0.1;
    const auto step = static_cast<double>(plan_.step), calls = static_cast<double>(plan_.calls_in_step);
    if (plan_.wander > 0 && now_ >= wanders_at_) {
      wandered_ = plan_.wander * std::abs(normal_(random_));
      wanders_at_ = now_ + 3 * kSecond;
    }
    std::vector<double> work(plan_.ranks), wire(plan_.ranks, kOfWire + wandered_);
    std::vector<Nanos> stops(plan_.ranks), arrivals(plan_.ranks);
    for (double& own : work) own = (1 - kOfWire) * (1 + plan_.jitter * normal_(random_));
    for (Fault& fault : plan_.faults) {
      if (now_ < fault.from || now_ >= fault.until) continue;
      for (int rank = 0; rank < plan_.ranks; ++rank) {
        if (fault.rank >= 0 && fault.rank != rank) continue;
        work[rank] += fault.work_added;
        wire[rank] += fault.wire_added;
        stops[rank] += fault.stop;
      }
      fault.from += fault.every;
    }
    const auto wire_of = [&](double share) { return static_cast<Nanos>(share * step / calls); };
    const Nanos slowest = wire_of(std::ranges::max(wire));
    const auto stopped_call = static_cast<int>(random_() % plan_.calls_in_step);
    for (int call = 0; call < plan_.calls_in_step; ++call, ++seq_) {
      const bool is_last = call + 1 == plan_.calls_in_step;
      const double part = ((1 - kOfOptimizer) / calls + (is_last ? kOfOptimizer : 0)) * step;
      for (int rank = 0; rank < plan_.ranks; ++rank)
        arrivals[rank] =
            now_ + static_cast<Nanos>(work[rank] * part) + (call == stopped_call ? stops[rank] : 0);
      now_ = std::ranges::max(arrivals) + slowest;
      for (int rank = 0; rank < plan_.ranks; ++rank) {
        ranks_[rank].all_reduce(seq_, is_last ? 3 << 19 : 1 << 20, arrivals[rank], now_, wire_of(wire[rank]),
                                summarizes);
        if (call % kCallsInRound == 0 || is_last) ranks_[rank].advance(now_);
      }
    }
  }

  void write_history() {
    if (!file_) return;
    history::Database& database = file_->database();
    follower_.poll([&](const analysis::MapReading& reading) {
      history::keep_within_budget(database, plan_.history_bytes, plan_.start + now_);
      database.transact([&] { history::write_process(reading, {}, database); });
    });
  }

  static constexpr int kCallsInRound = 64;

  Plan plan_;
  std::mt19937 random_;
  std::normal_distribution<> normal_;
  std::deque<PlayedRank> ranks_;
  Nanos now_ = 0, wanders_at_ = 0;
  double wandered_ = 0;
  std::uint64_t seq_ = 0;
  std::optional<history::File> file_;
  analysis::MapFollower follower_{{.paths = {read_settings().run_dir}, .reads_samples = false},
                                  [](const std::string& path, const std::string& cause) {
                                    throw std::runtime_error(path + ": " + cause);
                                  }};
};

}  // namespace

int main() try { PlayedJob(read_plan()).play(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
