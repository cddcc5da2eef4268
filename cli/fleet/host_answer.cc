#include "cli/fleet/host_answer.h"

#include <fmt/core.h>

#include <set>
#include <span>

#include "cli/fleet/database.h"
#include "cli/fleet/packing.h"
#include "cli/fleet/thinning.h"
#include "cli/io/command.h"
#include "cli/io/output.h"
#include "common/base/local_socket.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

using analysis::Snapshot;

constexpr std::int64_t kMostProcesses = 512;
constexpr std::size_t kMostMapsOfUser = 256;
constexpr Nanos kTimeForAgent = 20 * kSecond;

// A process, and where its summaries are.
struct Subject {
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
    if (!host_.history_dir.empty()) with_history([this] { find_in_history(); });
    follower_.poll([this](const analysis::MapReading& reading) { note_map(reading); });
    std::vector<Subject*> newest_first;
    for (auto& [id, subject] : subjects_) newest_first.push_back(&subject);
    std::ranges::sort(newest_first, std::greater(),
                      [](const Subject* one) { return one->snapshot.heartbeat; });
    const std::size_t taken = std::min<std::size_t>(newest_first.size(), kMostProcesses);
    const std::size_t share =
        std::min(question_.records / std::max<std::size_t>(taken, 1), kMostRecordsOfProcess);
    Answer answer;
    std::size_t bytes = 0;
    for (Subject* subject : std::span(newest_first).first(taken)) {
      std::string packed = pack_snapshot(filled(*subject, share));
      if ((bytes += packed.size()) > question_.most_answer_bytes() * 7 / 8) break;
      answer.snapshots.push_back(std::move(packed));
    }
    if (answer.snapshots.size() < subjects_.size())
      notes_.insert(fmt::format("only its latest {} processes fit in the answer; narrow --from and --to",
                                answer.snapshots.size()));
    std::copy_n(notes_.begin(), std::min<std::size_t>(notes_.size(), 16), std::back_inserter(answer.notes));
    return answer;
  }

 private:
  void with_history(const std::function<void()>& read) try { read(); } catch (const DatabaseError& error) {
    notes_.insert(std::string("its history cannot be read: ") + error.what());
    if (error.cause == DatabaseError::kDamaged) host_.on_damaged_history();
  }

  void note_damaged_row() { notes_.insert("a part of its history is damaged, and was left out"); }

  void find_in_history() {
    database_.emplace(host_.history_dir, Database::Access::kRead);
    database_->run("BEGIN");  // all that follows is of one moment
    const std::string job = question_.job.value_or("");
    database_->run(
        "SELECT id, next_summary, snapshot FROM processes WHERE last_heard >= ? AND start <= ? AND (?3 < 0 "
        "OR user = ?3)"
        " AND (? = 0 OR job = ?) ORDER BY last_heard DESC LIMIT ?",
        {question_.period.start, question_.period.end, question_.user ? std::int64_t{*question_.user} : -1,
         std::int64_t{question_.job.has_value()}, job, kMostProcesses + 1},
        [this](const Database::Row& row) { note_row(row); });
    database_->run("SELECT text FROM losses WHERE time >= ?", {question_.period.start},
                   [this](const Database::Row& row) { notes_.emplace(row.bytes(0)); });
  }

  void note_row(const Database::Row& row) try {
    Subject subject{unpack_snapshot(row.bytes(2), 0), nullptr, row.number(0),
                    static_cast<std::uint64_t>(row.number(1))};
    subject.stored_until = subject.snapshot.summarized_until();
    if (is_alive(subject.snapshot.liveness))
      subject.snapshot.liveness = Liveness::kDead;  // unless it has a map
    subjects_[subject.snapshot.id()] = std::move(subject);
  } catch (const std::runtime_error&) {
    note_damaged_row();
  }

  void note_map(const analysis::MapReading& reading) {
    const bool is_of_period =
        reading.id.start <= question_.period.end &&
        (reading.is_alive() || reading.header.heartbeat_unix_ns >= question_.period.start);
    if (!is_of_period || question_.user.value_or(reading.id.user) != reading.id.user ||
        (question_.job && *question_.job != text_of(reading.process.job)))
      return;
    Subject& subject = subjects_[reading.id];
    subject.snapshot = snapshot_of(reading);
    subject.map = &reading.map;
  }

  // More than will be sent, as thinning drops messages before it drops time.
  std::set<Block> blocks_to_read(std::int64_t process, std::size_t most,
                                 std::vector<analysis::Period>& idle) {
    std::vector<std::pair<Block, std::int64_t>> counts;
    database_->run(
        "SELECT block, sum(count) FROM summaries WHERE process = ? AND block BETWEEN ? AND ? GROUP BY block",
        {process, block_of(question_.period.start), block_of(question_.period.end)},
        [&](const Database::Row& row) {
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

  void add_stored_summaries(const Subject& subject, std::int64_t process, std::size_t most,
                            Snapshot& snapshot) {
    std::vector<analysis::Period> covered;
    for (const Block block : blocks_to_read(process, most, covered)) {
      bool is_whole = true;
      database_->run("SELECT packed FROM summaries WHERE process = ? AND block = ?", {process, block},
                     [&](const Database::Row& row) {
                       // A job can write any times, and so crowd one block.
                       is_whole = is_whole && snapshot.summaries.size() < 2 * kMostRecordsOfProcess &&
                                  add_row(row, snapshot);
                     });
      if (is_whole) covered.push_back(period_of(block));
    }
    snapshot.covered = analysis::common_to(analysis::united(std::move(covered)), {{0, subject.stored_until}});
  }

  bool add_row(const Database::Row& row, Snapshot& snapshot) try {
    const std::vector<ringside_summary> more = unpack_summaries(row.bytes(0), RINGSIDE_MAP_SUMMARIES + 1);
    snapshot.summaries.insert(snapshot.summaries.end(), more.begin(), more.end());
    return true;
  } catch (const std::runtime_error&) {
    note_damaged_row();
    return false;
  }

  Snapshot filled(Subject& subject, std::size_t most) {
    Snapshot snapshot = std::move(subject.snapshot);
    if (question_.records == 0) {
      snapshot.state = {};
      return snapshot;
    }
    if (!snapshot.has_summaries)
      notes_.insert("a process has no summaries, as under an older Ringside, so only a hang of it can show");
    if (subject.row) with_history([&] { add_stored_summaries(subject, *subject.row, most, snapshot); });
    try {
      if (subject.map) add_summaries(*subject.map, snapshot, subject.next_summary, subject.stored_until);
    } catch (const std::runtime_error& error) {
      notes_.insert(snapshot.path + ": " + error.what());
    }
    thin_out(snapshot, question_.period, most);
    return snapshot;
  }

  const HostRecords& host_;
  const Question& question_;
  std::set<std::string> notes_;
  analysis::MapFollower follower_;
  std::optional<Database> database_;
  std::map<analysis::ProcessId, Subject> subjects_;
};

// Empty if none runs.
std::optional<Answer> ask_agent(const std::string& socket, const Question& question) {
  const LocalSocket agent = LocalSocket::connect_to(socket);
  if (!agent.valid()) return std::nullopt;
  LocalMessage message{};
  copy_text(message.text, question.text());
  agent.send(message);
  Descriptor file;
  const auto refusal = agent.wait(kTimeForAgent) ? agent.receive<LocalMessage>(&file) : std::nullopt;
  if (!file.valid()) throw std::runtime_error(refusal ? text_of(refusal->text) : "it gave no answer");
  std::string bytes(std::min<std::size_t>(status_of(file).st_size, question.most_answer_bytes()), '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
  return Answer::parse(bytes);
}

}  // namespace

Answer HostRecords::answer(const Question& question) const { return Answering(*this, question).answer(); }

Answer ask_this_host(const Question& question, const std::string& history_dir) {
  allow_most_open_files();
  const HostRecords host{checked_settings(), history_dir};
  Answer answer;
  try {
    if (history_dir.empty() && !host.settings.agent_socket.empty())
      answer = ask_agent(question_socket_beside(host.settings.agent_socket), question).value_or(Answer());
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
  Answer own = host.answer(question);
  std::ranges::copy_if(own.snapshots, std::back_inserter(answer.snapshots), is_new);
  for (const std::string& note : own.notes)
    if (std::ranges::count(answer.notes, note) == 0) answer.notes.push_back(note);
  return answer;
}

}  // namespace ringside::cli
