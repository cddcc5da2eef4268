#include "cli/agent/answers.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include "cli/agent/shared_socket.h"
#include "cli/io/command.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

constexpr Nanos kTimeForQuestion = 500 * kMillisecond, kLookForStopEvery = 100 * kMillisecond;
constexpr Nanos kLongestTraceDelay = 5 * kSecond, kTimeForTrace = 30 * kSecond;

Descriptor file_with(const std::string& bytes) {
  Descriptor file = Descriptor::adopt(memfd_create("ringside-answer", MFD_CLOEXEC));
  if (!file.valid() || write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes))
    throw_error(errno, "cannot write the answer");
  return file;
}

}  // namespace

Answers::Answers(const Settings& settings, const AgentOptions& options, History* history,
                 RecentReadings& readings, const StartRecords& starts)
    : host_{settings, options.history_dir, &readings}, history_(history) {
  host_.starting_ranks = [&starts] { return starts.snapshots(); };
  if (history) host_.on_damaged_history = [history] { history->file().note_damage(); };
  const auto absolute = [](const std::string& path) { return path.empty() ? "" : resolve_path(path); };
  fixed_status_ = {.token_file = absolute(options.token_file),
                   .has_site_certificate = !options.tls_certificate.empty(),
                   .history_dir = absolute(options.history_dir),
                   .history_size = options.history_bytes};
}

Answers::~Answers() { stop_listening(); }

std::string Answers::answer(const Question& question) const {
  const auto held = history_ ? history_->file().hold_for_reading() : std::shared_lock<std::shared_mutex>();
  Answer answer = host_.answer(question);
  if (const std::string trouble = history_ ? history_->trouble() : ""; !trouble.empty())
    answer.notes.insert(answer.notes.begin(), "its history is not being written: " + trouble);
  return answer.bytes();
}

Response Answers::trace(const Question& question) {
  if (!question.job || question.job->empty()) return {400, "only a job with a name is traced\n"};
  // A trace that waited its turn would not line up with the other hosts'.
  if (is_tracing_.exchange(true)) return {409, "it is tracing another job\n"};
  const Nanos at = std::clamp(question.period.start, unix_now(), unix_now() + kLongestTraceDelay);
  Answer answer;
  try {
    output_of({"/proc/self/exe", "trace", "--job=" + *question.job,
               fmt::format("--at={}.{:09}", at / kSecond, at % kSecond)},
              kTimeForTrace, 1 << 20);
  } catch (const std::exception& error) {
    answer.notes.push_back(std::string("the trace failed: ") + error.what());
  }
  is_tracing_ = false;
  return {200, answer.bytes(), "application/octet-stream"};
}

Response Answers::respond(const Request& request) {
  if (request.method == "POST" && request.path.starts_with(kTracePath) && !request.owner)
    return trace(Question::parse(request.path.substr(kTracePath.size())));
  if (request.method != "GET" || !request.path.starts_with(kSnapshotsPath))
    return {404, "there is no such page\n"};
  Question question = Question::parse(request.path.substr(kSnapshotsPath.size()));
  if (request.owner) question.user = request.owner;
  const bool is_watch = !request.owner && request.parameter(kFromWatch) == "1";
  if (is_watch) watch_asked_at_ = monotonic_now();
  Response response;
  (is_watch ? turns_of_watch_ : turns_).take(request.owner.value_or(Turns::kTokenHolder), [&] {
    response = {200, answer(question), "application/octet-stream"};
  });
  return response;
}

AgentStatus Answers::status() const {
  AgentStatus status = fixed_status_;
  if (const Nanos asked_at = watch_asked_at_) status.since_watch_asked = monotonic_now() - asked_at;
  if (!history_) return status;
  status.history_trouble = history_->trouble();
  const HistoryCounts counts = history_->counts();
  status.history_bytes = counts.bytes;
  status.history_room = counts.budget;
  return status;
}

std::string Answers::answer_locally(const LocalSocket& caller) try {
  const uid_t user = caller.peer().uid;
  std::string bytes;
  // Waiting for the question counts against the caller's share.
  turns_.take(user, [&] {
    const auto message = caller.wait(kTimeForQuestion) ? caller.receive<LocalMessage>() : std::nullopt;
    if (!message) throw std::runtime_error("no question came");
    if (text_of(message->text) == kStatusQuestion) {
      bytes = status().json();
      return;
    }
    Question question = Question::parse(text_of(message->text));
    if (user != 0) question.user = user;
    bytes = answer(question);
  });
  return bytes;
} catch (const Busy&) {
  // To close with a question unread would reset the connection, and the caller would lose this answer.
  shutdown(caller.fd(), SHUT_RD);
  caller.receive<LocalMessage>();
  return std::string(kBusyAnswer);
}

void Answers::answer_caller(const LocalSocket& caller) {
  LocalMessage refusal{};
  Descriptor file;
  try {
    file = file_with(answer_locally(caller));
  } catch (const std::exception& error) {
    copy_text(refusal.text, error.what());
  }
  caller.send(refusal, file);
}

void Answers::listen_locally(const Server* server) {
  if (server) fixed_status_.url = server->url();
  fixed_status_.has_public_metrics = server && server->is_public();
  const std::string path = question_socket_beside(host_.settings.agent_socket);
  LocalSocket listener = listen_to_all_users(path);
  socket_path_ = path;
  local_thread_ = std::jthread([this, listener = std::move(listener)](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!listener.wait(kLookForStopEvery)) continue;
      if (const LocalSocket caller = listener.accept(); caller.valid()) {
        answer_caller(caller);
      } else {
        usleep(10'000);  // out of descriptors
      }
    }
  });
}

void Answers::stop_listening() {
  if (!socket_path_.empty()) unlink(std::exchange(socket_path_, "").c_str());
}

}  // namespace ringside::cli
