#include "cli/fleet/host_answer.h"

#include <fmt/core.h>

#include <set>
#include <span>
#include <thread>

#include "cli/fleet/local_agent.h"
#include "cli/fleet/turns.h"
#include "cli/io/command.h"
#include "cli/io/output.h"
#include "cli/probes/processes.h"
#include "cli/probes/stack.h"
#include "cli/probes/starts.h"
#include "common/base/text.h"
#include "history/packing.h"
#include "history/reader.h"
#include "history/thinning.h"

namespace ringside::cli {
namespace {

using analysis::Snapshot;
using history::DatabaseError;

constexpr std::int64_t kMostProcesses = 512;
constexpr std::size_t kMostMapsOfUser = 256;
// A question that ends this near to now is about the present, though it may have waited for its turn.
constexpr Nanos kPresent = 600 * kSecond;

// A process, and where its summaries are.
struct Recorded {
  Snapshot snapshot;
  const MapReader* map = nullptr;
  std::optional<history::Place> stored{};
  bool is_whole = false;  // it has its summaries already
};

struct Mapped {
  ringside_process process;
  Nanos heartbeat;
  bool is_alive;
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
    for (Snapshot& snapshot : host_.starting_ranks ? host_.starting_ranks() : look_for_starting_ranks()) {
      const analysis::ProcessId id = snapshot.id();
      if (is_asked_about(id, snapshot.process, is_alive(snapshot.liveness) ? kForever : snapshot.heartbeat))
        recorded_[id] = {.snapshot = std::move(snapshot), .is_whole = true};
    }
    std::vector<Recorded*> newest_first;
    for (auto& [id, recorded] : recorded_) newest_first.push_back(&recorded);
    std::ranges::sort(newest_first, std::greater(),
                      [](const Recorded* one) { return one->snapshot.heartbeat; });
    const std::size_t taken = std::min<std::size_t>(newest_first.size(), kMostProcesses);
    const std::size_t sharing = std::max<std::size_t>(taken, 1);
    Answer answer;
    std::size_t bytes = 0;
    for (Recorded* recorded : std::span(newest_first).first(taken)) {
      std::string packed = history::pack_snapshot(filled(*recorded, sharing));
      if ((bytes += packed.size()) > question_.most_answer_bytes() * 7 / 8) break;
      answer.snapshots.push_back(std::move(packed));
    }
    if (history_ && history_->has_found_damage())
      notes_.insert("a part of its history is damaged, and was left out");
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
      snapshot.digests.clear();
      for (const Reading& reading : stack.readings) {
        snapshot.summaries.push_back(summary_of(reading));
        if (host_.readings) host_.readings->add(snapshot.id(), reading);
      }
      answer.snapshots.push_back(history::pack_snapshot(std::move(snapshot)));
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

  void find_in_history() {
    history::Reader& reader = history_.emplace(host_.history_dir);
    for (history::StoredProcess& stored :
         reader.processes({question_.period, question_.user, question_.job, kMostProcesses + 1})) {
      const analysis::ProcessId id = stored.snapshot.id();
      recorded_[id] = {std::move(stored.snapshot), nullptr, stored.place};
    }
    for (std::string& loss : reader.losses_since(question_.period.start)) notes_.insert(std::move(loss));
  }

  bool is_asked_about(const analysis::ProcessId& id, const ringside_process& process,
                      Nanos lived_until) const {
    return (id.start <= question_.period.end || id.start > now_ || recorded_.contains(id)) &&
           lived_until >= question_.period.start && question_.user.value_or(id.user) == id.user &&
           (!question_.job || *question_.job == text_of(process.job));
  }

  std::vector<Snapshot> look_for_starting_ranks() {
    // A child that a rank has left behind still has its variables. Its start is known only to a second.
    const auto is_left_out = [this](const ringside_process& process, uid_t user) {
      const auto is_of = [&](const Mapped& rank) {
        return rank.process.pid_namespace == process.pid_namespace &&
               rank.process.start_ticks <= process.start_ticks &&
               (rank.is_alive
                    ? rank.process.pid == process.pid
                    : rank.process.rank == process.rank && process.start_unix_ns + kSecond <= rank.heartbeat);
      };
      return !is_asked_about({user, process.pid, process.start_unix_ns}, process, kForever) ||
             std::ranges::any_of(mapped_, is_of);
    };
    if (host_.settings.probes_off.has(ProbeKind::kExit) || question_.period.end < now_ - kPresent) return {};
    Starts starts(host_.settings, is_left_out);
    starts.look();
    if (question_.records > 0 && !starts.ranks().empty()) {
      std::this_thread::sleep_for(std::chrono::nanoseconds(kSecond));
      starts.look();
      if (std::string limit = starts.read_stacks_after(kSecond); !limit.empty())
        notes_.insert(std::move(limit));
    }
    std::vector<Snapshot> snapshots;
    for (StartingRank& rank : starts.ranks()) snapshots.push_back(std::move(rank.snapshot));
    return snapshots;
  }

  void note_map(const analysis::MapReading& reading) {
    const Nanos heartbeat = reading.header.heartbeat_unix_ns;
    mapped_.push_back({reading.process, heartbeat, reading.is_alive()});
    if (!is_asked_about(reading.id, reading.process, reading.is_alive() ? kForever : heartbeat)) return;
    Recorded& recorded = recorded_[reading.id];
    recorded.snapshot = snapshot_of(reading);
    recorded.map = &reading.map;
  }

  // One that ended before the clock was set back has all its records in the future.
  analysis::Period period_for(const Snapshot& snapshot) const {
    const bool is_ahead = snapshot.heartbeat > unix_now() + kSecond && question_.period.end > now_ - kPresent;
    return {question_.period.start, is_ahead ? kForever : question_.period.end};
  }

  // With its part of the answer, which that many processes share.
  Snapshot filled(Recorded& recorded, std::size_t sharing) {
    Snapshot snapshot = std::move(recorded.snapshot);
    const std::size_t most = std::min(question_.records / sharing, kMostRecordsOfProcess);
    if (question_.digests == 0) snapshot.digests.clear();
    history::thin_digests(snapshot.digests, period_for(snapshot), question_.digests / sharing);
    if (question_.records == 0) {
      snapshot.state = {};
      snapshot.environment.clear();
      snapshot.summaries.clear();
      snapshot.ending = {};
      return snapshot;
    }
    if (recorded.is_whole) return snapshot;
    if (!snapshot.has_summaries)
      notes_.insert("a process has a map of version 1, with no summaries, so only a hang of it can show");
    const history::Place stored = recorded.stored.value_or(history::Place());
    if (recorded.stored && history_)
      with_history([&reader = *history_, &stored, &snapshot, most, this] {
        reader.add_summaries(stored, period_for(snapshot), most, snapshot);
      });
    try {
      if (recorded.map) add_summaries(*recorded.map, snapshot, stored.next_summary, stored.until);
    } catch (const std::runtime_error& error) {
      notes_.insert(snapshot.path + ": " + error.what());
    }
    add_recent_readings(snapshot);
    history::thin_out(snapshot, period_for(snapshot), most);
    return snapshot;
  }

  const HostRecords& host_;
  const Question& question_;
  const Nanos now_ = unix_now();
  std::set<std::string> notes_;
  analysis::MapFollower follower_;
  std::optional<history::Reader> history_;
  std::map<analysis::ProcessId, Recorded> recorded_;
  std::vector<Mapped> mapped_;  // all on this host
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
    const ringside_process process = history::unpack_snapshot(packed, kMostRecordsOfProcess).process;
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
