#include "cli/fleet/local_agent.h"

#include <nlohmann/json.hpp>

#include "cli/fleet/turns.h"
#include "common/base/local_socket.h"
#include "common/base/text.h"

namespace ringside::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AgentStatus, url, token_file, has_public_metrics, has_site_certificate,
                                   history_dir, history_trouble, history_bytes, history_room, history_size,
                                   since_watch_asked)

namespace {

constexpr Nanos kTimeForAgent = 20 * kSecond;
constexpr std::size_t kLongestStatus = 1 << 16;

std::optional<std::string> exchange(const Settings& settings, std::string_view question,
                                    std::size_t most_bytes) {
  if (settings.agent_socket.empty()) return std::nullopt;
  const LocalSocket agent = LocalSocket::connect_to(question_socket_beside(settings.agent_socket));
  if (!agent.valid() && errno == EAGAIN) throw Busy();
  if (!agent.valid()) return std::nullopt;
  LocalMessage message{};
  copy_text(message.text, question);
  agent.send(message);
  Descriptor file;
  const auto refusal = agent.wait(kTimeForAgent) ? agent.receive<LocalMessage>(&file) : std::nullopt;
  if (!file.valid()) throw std::runtime_error(refusal ? text_of(refusal->text) : "it gave no answer");
  std::string bytes(std::min<std::size_t>(status_of(file).st_size, most_bytes), '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
  return unless_busy(std::move(bytes));
}

}  // namespace

std::string AgentStatus::json() const {
  return nlohmann::json(*this).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<Answer> ask_local_agent(const Settings& settings, const Question& question) {
  const std::optional<std::string> bytes = exchange(settings, question.text(), question.most_answer_bytes());
  return bytes ? std::optional(Answer::parse(*bytes)) : std::nullopt;
}

std::optional<AgentStatus> status_of_local_agent(const Settings& settings) try {
  const std::optional<std::string> bytes = exchange(settings, kStatusQuestion, kLongestStatus);
  return bytes ? std::optional(nlohmann::json::parse(*bytes).get<AgentStatus>()) : std::nullopt;
} catch (const nlohmann::json::exception&) {
  throw std::runtime_error("its answer is not Ringside's");
}

}  // namespace ringside::cli
