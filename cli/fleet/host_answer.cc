#include "cli/fleet/host_answer.h"

#include <fmt/core.h>

#include <set>
#include <span>

#include "cli/fleet/database.h"
#include "cli/fleet/local_agent.h"
#include "cli/fleet/packing.h"
#include "cli/fleet/thinning.h"
#include "cli/fleet/turns.h"
#include "cli/io/command.h"
#include "cli/io/output.h"
#include "cli/probes/processes.h"
#include "cli/probes/stack.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

using analysis::Snapshot;

constexpr std::int64_t kMostProcesses = 512;
constexpr std::size_t kMostMapsOfUser = 256;
// A question that ends this near to now is about the present, though it may have waited for its turn.
constexpr Nanos kPresent = 600 * kSecond;

// A process, and where its summaries are.
struct Recorded {
  Snapshot snapshot;
  const MapReader* map = nullptr;
  std::optional<std::int64_t> row{};
  std::uint64_t next_summary = 0;  // the first that the history lacks
  Nanos stored_until = 0;
};

class Answering {
 public:
  Answering(const HostRecords& host, const Question& question)
      : host_(host),
        question_(question),
        follower_({.settings = host.settings,
                   .maps_per_user = kMostMapsOfUser,
                   .reads_samples = false,
                   .waits_for_writers = true},
                  [this](const std::string& path, const std::string& cause) {
                    // Its path could tell of another user.
                    if (!question_.user) notes_.insert(path + ": " + cause);
                  }) {}

  Answer answer() && {
    if (!question_.stacks_of.empty()) return answer_with_stacks();
    if (!host_.history_dir.empty()) with_history([this] { find_in_history(); });
    follower_.poll([this](const analysis::MapReading& reading) { note_map(reading); });
    std::vector<Recorded*> newest_first;
    for (auto& [id, recorded] : recorded_) newest_first.push_back(&recorded);
    std::ranges::sort(newest_first, std::greater(),
                      [](const Recorded* one) { return one->snapshot.heartbeat; });
    const std::size_t taken = std::min<std::size_t>(newest_first.size(), kMostProcesses);
    const std::size_t share =
        std::min(question_.records / std::max<std::size_t>(taken, 1), kMostRecordsOfProcess);
    Answer answer;
    std::size_t bytes = 0;
    for (Recorded* recorded : std::span(newest_first).first(taken)) {
      std::string packed = pack_snapshot(filled(*recorded, share));
      if ((bytes += packed.size()) > question_.most_answer_bytes() * 7 / 8) break;
      answer.snapshots.push_back(std::move(packed));
    }
    if (answer.snapshots.size() < recorded_.size())
      notes_.insert(fmt::format("only its latest {} processes fit in the answer; narrow --from and --to",
                                answer.snapshots.size()));
    std::copy_n(notes_.begin(), std::min<std::size_t>(notes_.size(), 16), std::back_inserter(answer.notes));
    return answer;
  }

 private:
  Answer answer_with_stacks() {
    if (host_.settings.probes_off.has(ProbeKind::kStack)) return {};
    follower_.poll([this](const analysis::MapReading& reading) { note_map(reading); });
    std::vector<Snapshot*> asked;
    std::vector<pid_t> pids;
    for (auto& [id, recorded] : recorded_) {
      if (std::ranges::count(question_.stacks_of, id.pid) == 0 || pids.size() == kMostStacksOfHost) continue;
      const pid_t pid = find_process(recorded.snapshot.process, id.user);
      if (pid == 0) continue;
      asked.push_back(&recorded.snapshot);
      pids.push_back(pid);
    }
    Answer answer;
    for (std::size_t index = 0; const Stack& stack : read_stacks(pids)) {
      Snapshot& snapshot = *asked[index++];
      snapshot.state = {};
      for (const Reading& reading : stack.readings) {
        snapshot.summaries.push_back(summary_of(reading));
        if (host_.readings) host_.readings->add(snapshot.id(), reading);
      }
      answer.snapshots.push_back(pack_snapshot(std::move(snapshot)));
      if (!stack.limit.empty()) answer.notes = {stack.limit};
    }
    return answer;
  }

  // Only root and the token learn what other users run.
  void add_recent_readings(Snapshot& snapshot) const {
    if (host_.readings)
      std::ranges::copy(host_.readings->of(snapshot.id()), std::back_inserter(snapshot.summaries));
    for (ringside_summary& summary : snapshot.summaries) {
      if (!question_.user || !is_reading(summary)) continue;
      const Reading reading = reading_of(summary);
      if (names_a_process(reading.measure) && reading.user != question_.user)
        summary = summary_of(Reading{reading.measure, "", reading.start, reading.end, reading.amount});
    }
  }

  void with_history(const std::function<void()>& read) try { read(); } catch (const DatabaseError& error) {
    notes_.insert(std::string("its history cannot be read: ") + error.what());
    if (error.cause == DatabaseError::kDamaged) host_.on_damaged_history();
  }

  void note_damaged_row() { notes_.insert("a part of its history is damaged, and was left out"); }

  // A process that starts in the future, or after some of its records, has had the clock set back under it.
  void find_in_history() {
    database_.emplace(Database::path_in(host_.history_dir), Database::Access::kRead);
    database_->run("BEGIN");  // all that follows is of one moment
    const std::string job = question_.job.value_or("");
    database_->run(
        "SELECT id, next_summary, snapshot FROM processes WHERE last_heard >= ?1 AND (start <= ?2 OR start > "
        "?7"
        " OR EXISTS (SELECT 1 FROM summaries WHERE process = id AND block < ?8))"
        " AND (?3 < 0 OR user = ?3) AND (?4 = 0 OR job = ?5) ORDER BY last_heard DESC LIMIT ?6",
        {question_.period.start, question_.period.end, question_.user ? std::int64_t{*question_.user} : -1,
         std::int64_t{question_.job.has_value()}, job, kMostProcesses + 1, now_,
         block_of(question_.period.end)},
        [this](const Database::Row& row) { note_row(row); });
    database_->run("SELECT text FROM losses WHERE time >= ?", {question_.period.start},
                   [this](const Database::Row& row) { notes_.emplace(row.bytes(0)); });
  }

  void note_row(const Database::Row& row) try {
    Recorded recorded{unpack_snapshot(row.bytes(2), 0), nullptr, row.number(0),
                      static_cast<std::uint64_t>(row.number(1))};
    recorded.stored_until = recorded.snapshot.summarized_until();
    if (is_alive(recorded.snapshot.liveness))
      recorded.snapshot.liveness = Liveness::kDead;  // unless it has a map
    recorded_[recorded.snapshot.id()] = std::move(recorded);
  } catch (const std::runtime_error&) {
    note_damaged_row();
  }

  void note_map(const analysis::MapReading& reading) {
    const bool is_of_period =
        (reading.id.start <= question_.period.end || reading.id.start > now_ ||
         recorded_.contains(reading.id)) &&
        (reading.is_alive() || reading.header.heartbeat_unix_ns >= question_.period.start);
    if (!is_of_period || question_.user.value_or(reading.id.user) != reading.id.user ||
        (question_.job && *question_.job != text_of(reading.process.job)))
      return;
    Recorded& recorded = recorded_[reading.id];
    recorded.snapshot = snapshot_of(reading);
    recorded.map = &reading.map;
  }

  // One that ended before the clock was set back has all its records in the future.
  analysis::Period period_for(const Snapshot& snapshot) const {
    const bool is_ahead = snapshot.heartbeat > unix_now() + kSecond && question_.period.end > now_ - kPresent;
    return {question_.period.start, is_ahead ? kForever : question_.period.end};
  }

  // More than will be sent, as thinning drops messages before it drops time.
  std::set<Block> blocks_to_read(std::int64_t process, analysis::Period period, std::size_t most,
                                 std::vector<analysis::Period>& idle) {
    std::vector<std::pair<Block, std::int64_t>> counts;
    database_->run(
        "SELECT block, sum(count) FROM summaries WHERE process = ? AND block BETWEEN ? AND ? GROUP BY block",
        {process, block_of(period.start), block_of(period.end)}, [&](const Database::Row& row) {
          const Block block = std::clamp<Block>(row.number(0), 0, block_of(kForever));
          if (row.number(1) > 0) counts.emplace_back(block, row.number(1));
          if (row.number(1) == 0) idle.push_back(period_of(block));
        });
    if (counts.empty()) return {};
    std::ranges::sort(counts, {}, [latest = counts.back().first](const auto& entry) {
      return staleness(entry.first, latest);
    });
    std::set<Block> blocks;
    std::size_t total = 0;
    for (const auto& [block, count] : counts) {
      if (blocks.size() >= 2 && total >= most * 3 / 2) break;
      blocks.insert(block);
      total += count;
    }
    return blocks;
  }

  void add_stored_summaries(const Recorded& recorded, std::int64_t process, std::size_t most,
                            Snapshot& snapshot) {
    std::vector<analysis::Period> covered;
    for (const Block block : blocks_to_read(process, period_for(snapshot), most, covered)) {
      bool is_whole = true;
      database_->run("SELECT packed FROM summaries WHERE process = ? AND block = ?", {process, block},
                     [&](const Database::Row& row) {
                       // A job can write any times, and so crowd one block.
                       is_whole = is_whole && snapshot.summaries.size() < 2 * kMostRecordsOfProcess &&
                                  add_row(row, snapshot);
                     });
      if (is_whole) covered.push_back(period_of(block));
    }
    snapshot.covered =
        analysis::common_to(analysis::united(std::move(covered)), {{0, recorded.stored_until}});
  }

  bool add_row(const Database::Row& row, Snapshot& snapshot) try {
    const std::vector<ringside_summary> more = unpack_summaries(row.bytes(0), RINGSIDE_MAP_SUMMARIES + 1);
    snapshot.summaries.insert(snapshot.summaries.end(), more.begin(), more.end());
    return true;
  } catch (const std::runtime_error&) {
    note_damaged_row();
    return false;
  }

  Snapshot filled(Recorded& recorded, std::size_t most) {
    Snapshot snapshot = std::move(recorded.snapshot);
    if (question_.records == 0) {
      snapshot.state = {};
      snapshot.environment.clear();
      return snapshot;
    }
    if (!snapshot.has_summaries)
      notes_.insert("a process has a map of version 1, with no summaries, so only a hang of it can show");
    if (recorded.row) with_history([&] { add_stored_summaries(recorded, *recorded.row, most, snapshot); });
    try {
      if (recorded.map) add_summaries(*recorded.map, snapshot, recorded.next_summary, recorded.stored_until);
    } catch (const std::runtime_error& error) {
      notes_.insert(snapshot.path + ": " + error.what());
    }
    add_recent_readings(snapshot);
    thin_out(snapshot, period_for(snapshot), most);
    return snapshot;
  }

  const HostRecords& host_;
  const Question& question_;
  const Nanos now_ = unix_now();
  std::set<std::string> notes_;
  analysis::MapFollower follower_;
  std::optional<Database> database_;
  std::map<analysis::ProcessId, Recorded> recorded_;
};

}  // namespace

Answer HostRecords::answer(const Question& question) const { return Answering(*this, question).answer(); }

Answer ask_this_host(const Question& question, const std::string& history_dir) {
  allow_most_open_files();
  const HostRecords host{checked_settings(), history_dir};
  Answer answer;
  try {
    if (history_dir.empty()) answer = ask_local_agent(host.settings, question).value_or(Answer());
  } catch (const Busy&) {
    throw;
  } catch (const std::runtime_error& error) {
    answer.notes.push_back(std::string("only its maps were read, and not the agent's history: ") +
                           error.what());
  }
  // The agent does not see a job that has its own RINGSIDE_RUN_DIR.
  std::set<std::pair<std::int32_t, Nanos>> known;
  const auto is_new = [&](const std::string& packed) {
    const ringside_process process = unpack_snapshot(packed, kMostRecordsOfProcess).process;
    return known.emplace(process.pid, process.start_unix_ns).second;
  };
  std::erase_if(answer.snapshots, std::not_fn(is_new));
  if (!question.stacks_of.empty() && !answer.snapshots.empty()) return answer;
  Answer own = host.answer(question);
  std::ranges::copy_if(own.snapshots, std::back_inserter(answer.snapshots), is_new);
  for (const std::string& note : own.notes)
    if (std::ranges::count(answer.notes, note) == 0) answer.notes.push_back(note);
  return answer;
}

}  // namespace ringside::cli
