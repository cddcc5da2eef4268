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
                 RecentReadings& readings)
    : host_{settings, options.history_dir, &readings}, history_(history) {
  if (history) host_.on_damaged_history = [history] { history->note_damage(); };
}

Answers::~Answers() { stop_listening(); }

std::string Answers::answer(const Question& question) const {
  Answer answer = host_.answer(question);
  if (const std::string trouble = history_ ? history_->trouble() : ""; !trouble.empty())
    answer.notes.insert(answer.notes.begin(), "its history is not being written: " + trouble);
  return answer.bytes();
}

Response Answers::trace(const Question& question) {
  if (!question.job || question.job->empty()) return {400, "only a job with a name is traced\n"};
  if (is_tracing_.exchange(true)) return Response::too_busy();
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
  if (request.method == "POST" && request.path.starts_with(kTracePath))
    return trace(Question::parse(request.path.substr(kTracePath.size())));
  if (request.method != "GET" || !request.path.starts_with(kSnapshotsPath))
    return {404, "there is no such page\n"};
  const Question question = Question::parse(request.path.substr(kSnapshotsPath.size()));
  Response response = Response::too_busy();
  turns_.take(Turns::kTokenHolder, [&] { response = {200, answer(question), "application/octet-stream"}; });
  return response;
}

void Answers::answer_caller(const LocalSocket& caller) {
  const uid_t user = caller.peer().uid;
  LocalMessage refusal{};
  Descriptor file;
  try {
    // Waiting for the question counts against the caller's share.
    const bool had_turn = turns_.take(user, [&] {
      const auto message = caller.wait(kTimeForQuestion) ? caller.receive<LocalMessage>() : std::nullopt;
      if (!message) return;
      Question question = Question::parse(text_of(message->text));
      if (user != 0) question.user = user;
      file = file_with(answer(question));
    });
    if (!had_turn) throw std::runtime_error(std::string(trimmed(Response::too_busy().body)));
  } catch (const std::exception& error) {
    copy_text(refusal.text, error.what());
  }
  caller.send(refusal, file);
}

void Answers::listen_locally() {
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
