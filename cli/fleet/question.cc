#include "cli/fleet/question.h"

#include <fmt/core.h>

#include <charconv>
#include <cstring>
#include <stdexcept>

#include "cli/fleet/turns.h"
#include "common/base/text.h"
#include "common/model/limits.h"

namespace ringside::cli {
namespace {

constexpr std::string_view kAnswerMagic = "RINGSIDE-ANSWER-1\n";
constexpr char kSnapshotFrame = 'S', kNoteFrame = 'N', kEndFrame = 'E';
constexpr std::size_t kFrameHead = 1 + sizeof(std::uint32_t), kMostNotes = 16, kLongestNote = 500,
                      kLongestParameter = 32;

template <typename Number>
Number number_in(std::string_view name, std::string_view text, int base = 10) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc() || end != text.end())
    throw std::runtime_error(fmt::format("the question's '{}' is malformed", name));
  return number;
}

void add_frame(char type, std::string_view payload, std::string& bytes) {
  const auto size = static_cast<std::uint32_t>(payload.size());
  bytes.append(1, type).append(reinterpret_cast<const char*>(&size), sizeof size).append(payload);
}

}  // namespace

std::string Question::text() const {
  std::string text =
      fmt::format("from={},to={},records={}", checked_time(period.start), checked_time(period.end), records);
  if (digests > 0) text += fmt::format(",digests={}", digests);
  if (user) text += fmt::format(",user={}", *user);
  if (job) text += ",job=";
  for (const unsigned char letter : job.value_or("")) text += fmt::format("{:02x}", letter);
  for (const std::int32_t pid : stacks_of) text += fmt::format(",stack={}", pid);
  return text;
}

Question Question::parse(std::string_view text) {
  Question question;
  while (!text.empty()) {
    std::string_view value = take_until(",", text);
    const std::string_view name = take_until("=", value);
    if (name == "from") {
      question.period.start = checked_time(number_in<Nanos>(name, value));
    } else if (name == "to") {
      question.period.end = checked_time(number_in<Nanos>(name, value));
    } else if (name == "records") {
      question.records = std::min(number_in<std::size_t>(name, value), kMostRecordsOfHost);
    } else if (name == "digests") {
      question.digests = std::min(number_in<std::size_t>(name, value), kMostDigestsOfHost);
    } else if (name == "user") {
      question.user = number_in<uid_t>(name, value);
    } else if (name == "job") {
      std::string& job = question.job.emplace();
      for (std::size_t at = 0; at < value.size(); at += 2)
        job.push_back(static_cast<char>(number_in<std::uint8_t>(name, value.substr(at, 2), 16)));
    } else if (name != "stack") {
      throw std::runtime_error(
          fmt::format("the question has no parameter '{}'; are both sides of one release?",
                      printable(name.substr(0, kLongestParameter))));
    } else if (question.stacks_of.size() < kMostStacksOfHost) {
      question.stacks_of.push_back(number_in<std::int32_t>(name, value));
    }
  }
  return question;
}

std::size_t Question::most_answer_bytes() const {
  constexpr std::size_t kForStates = 1 << 20, kForEachRecord = 64, kForEachDigest = 128;
  return kForStates + records * kForEachRecord + digests * kForEachDigest;
}

std::string Answer::bytes() const {
  std::string bytes(kAnswerMagic);
  for (const std::string& note : notes) add_frame(kNoteFrame, note.substr(0, kLongestNote), bytes);
  for (const std::string& snapshot : snapshots) add_frame(kSnapshotFrame, snapshot, bytes);
  add_frame(kEndFrame, "", bytes);
  return bytes;
}

std::string unless_busy(std::string bytes) {
  if (bytes.ends_with(kBusyAnswer)) throw Busy();
  return bytes;
}

Answer Answer::parse(std::string_view bytes) {
  const std::size_t start = bytes.find(kAnswerMagic);
  if (start == std::string_view::npos) throw std::runtime_error("its answer is not Ringside's");
  bytes.remove_prefix(start + kAnswerMagic.size());
  Answer answer;
  while (bytes.size() >= kFrameHead) {
    const char type = bytes.front();
    std::uint32_t size = 0;
    std::memcpy(&size, bytes.data() + 1, sizeof size);
    if (type == kEndFrame) return answer;
    if (size == 0 || size > bytes.size() - kFrameHead) break;
    const std::string_view payload = bytes.substr(kFrameHead, size);
    if (type == kSnapshotFrame) answer.snapshots.emplace_back(payload);
    if (type == kNoteFrame && answer.notes.size() < kMostNotes)
      answer.notes.emplace_back(payload.substr(0, kLongestNote));
    bytes.remove_prefix(kFrameHead + size);
  }
  throw std::runtime_error("its answer is cut short");
}

}  // namespace ringside::cli
