#include "analysis/read/json_file.h"

#include "analysis/text/phrases.h"
#include "common/base/descriptor.h"

namespace ringside::analysis {
namespace {

constexpr std::size_t kReadBytes = 256 << 10;
// Small enough that the parsed form stays in a core's cache.
constexpr std::size_t kBatchBytes = 48 << 10;
constexpr std::size_t kMaxBannerBytes = 64 << 10, kSmallObjectBytes = 4096;
constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kSpace = " \n\r\t";

[[noreturn]] void refuse_depth() {
  throw std::runtime_error(fmt::format("its values nest deeper than the limit of {}", kMaxDepth));
}

// The length of the value that `text` starts with, or kNone if it goes on. The parser checks the rest.
std::size_t value_length(std::string_view text) {
  std::size_t depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      for (++at; at < text.size() && text[at] != '"' && text[at] != '\n'; ++at) at += text[at] == '\\';
      if (at < text.size() && (depth == 0 || text[at] == '\n')) return at + 1;
    } else if (byte == '{' || byte == '[') {
      if (++depth > kMaxDepth) refuse_depth();
    } else if (byte == '}' || byte == ']') {
      if (depth <= 1) return std::max<std::size_t>(at + depth, 1);
      --depth;
    } else if (byte == ',' && depth == 0) {
      return std::max<std::size_t>(at, 1);
    }
  }
  return kNone;
}

// Just past the last "}" that ", {" follows. That is a guess at an event's end, which parsing confirms.
std::size_t likely_event_end(std::string_view text) {
  for (std::size_t close = text.rfind('}'); close != kNone && close > 0; close = text.rfind('}', close - 1)) {
    const std::size_t comma = text.find_first_not_of(kSpace, close + 1);
    if (comma == kNone || text[comma] != ',') continue;
    const std::size_t open = text.find_first_not_of(kSpace, comma + 1);
    if (open != kNone && text[open] == '{') return close + 1;
  }
  return kNone;
}

// The length of what may come before an object in a list of them: an array's punctuation, or the label that
// pdsh and `srun --label` give each line.
std::size_t lead_in(std::string_view text) {
  constexpr std::size_t kLongest = 300;
  text = text.substr(0, kLongest);
  const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n{\""));
  const std::string_view rest = text.substr(word.size());
  if (word.ends_with(':') && (rest.starts_with(" {") || rest.starts_with('{'))) return word.size();
  return std::min(text.find_first_not_of("[,]"), text.size());
}

std::size_t line_length(std::string_view text) { return std::min(text.find('\n'), text.size()); }

// Passes over lines that hold no object, such as a login banner.
std::size_t first_object(std::string_view text) {
  std::size_t at = 0;
  while ((at = text.find_first_not_of(kSpace, at)) != kNone && text[at] != '{') {
    const std::size_t lead = lead_in(text.substr(at));
    at += lead > 0 ? lead : line_length(text.substr(at));
  }
  const bool is_archive = text.substr(0, at).find('\0') != kNone;
  return is_archive ? kNone : at;
}

}  // namespace

JsonFile::JsonFile(const std::string& path, Progress& progress) : text_(path), progress_(progress) {
  if (parser_.allocate(kBatchBytes + 2, kMaxDepth + 1)) throw std::bad_alloc();
}

bool JsonFile::read_more() {
  const std::size_t kept = unread().size(), wanted = std::max(kReadBytes, kept);
  buffer_.resize(std::max(buffer_.size(), 1 + kept + wanted + simdjson::SIMDJSON_PADDING + 1));
  std::memmove(&buffer_[1], &buffer_[begin_], kept);
  const std::size_t got = text_.read(&buffer_[1 + kept], wanted);
  begin_ = 1;
  end_ = 1 + kept + got;
  bytes_read_ += got;
  const std::uint64_t on_disk = text_.bytes_from_disk();
  progress_.add(on_disk - std::exchange(bytes_reported_, on_disk));
  return got > 0;
}

char JsonFile::peek() {
  while (true) {
    if (const std::size_t at = unread().find_first_not_of(kSpace); at != kNone) return buffer_[begin_ += at];
    begin_ = end_;
    if (!read_more()) throw Stop{"it is cut short"};
  }
}

std::optional<Element> JsonFile::take_value() {
  peek();
  std::size_t length = kNone;
  while ((length = value_length(unread().substr(0, kMaxValueBytes))) == kNone) {
    if (unread().size() >= kMaxValueBytes)
      throw std::runtime_error(
          fmt::format("a value in it is longer than the limit of {} MiB", kMaxValueBytes >> 20));
    if (!read_more()) throw Stop{"it is cut short"};
  }
  Element value;
  const auto error = parser_.parse(&buffer_[begin_], length, /*realloc_if_needed=*/false).get(value);
  if (error == simdjson::DEPTH_ERROR) refuse_depth();
  if (error && damaged_++ == 0) first_damage_ = offset();
  begin_ += length;
  return error ? std::nullopt : std::optional(value);
}

bool JsonFile::take_batch(const OnEvent& on_event) {
  if (unread().size() < kBatchBytes) read_more();
  const std::size_t length = likely_event_end(unread().substr(0, kBatchBytes));
  simdjson::dom::array events;
  bool parsed = length != kNone;
  if (parsed) {
    buffer_[begin_ - 1] = '[';
    const char next = std::exchange(buffer_[begin_ + length], ']');
    parsed = !parser_.parse(&buffer_[begin_ - 1], length + 2, /*realloc_if_needed=*/false).get(events);
    buffer_[begin_ + length] = next;
  }
  if (!parsed) {
    one_by_one_until_ = offset() + std::min(length, kBatchBytes);
    return false;
  }
  begin_ += length;
  for (const Element element : events)
    if (Object event; !element.get(event)) on_event(event);
  return true;
}

void JsonFile::read_events(const OnEvent& on_event) {
  for (++begin_; peek() != ']';) {
    if (peek() == ',') {
      ++begin_;
    } else if (offset() < one_by_one_until_ || !take_batch(on_event)) {
      const std::optional<Element> element = take_value();
      if (Object event; element && !element->get(event)) on_event(event);
    }
  }
  ++begin_;
}

void JsonFile::read_members(const OnMember& on_member, const OnEvent& on_event) {
  for (++begin_; peek() != '}'; begin_ += peek() == ',' ? 1 : 0) {
    const std::optional<Element> quoted = take_value();
    std::string_view text;
    if (!quoted || quoted->get(text)) throw Stop{"it is not JSON"};
    const std::string key(text);
    if (peek() != ':') throw Stop{"it is not JSON"};
    ++begin_;
    if (key == "traceEvents" && peek() == '[')
      read_events(on_event);
    else if (const std::optional<Element> value = take_value())
      on_member(key, *value);
  }
  ++begin_;
}

void JsonFile::expect_text() {
  if (bytes_read_ == 0 && !read_more())
    throw NotATrace(text_.damage().empty() ? "it is empty" : text_.damage());
  if (unread().starts_with("\xef\xbb\xbf")) begin_ += 3;
  if (unread().starts_with("\xff\xfe") || unread().starts_with("\xfe\xff"))
    throw NotATrace("it is saved as UTF-16; save it as UTF-8");
  if (unread().starts_with("RINGSIDE")) throw NotATrace("it is a sample map, which must be a plain file");
}

void JsonFile::expect_object() {
  expect_text();
  if (peek() == '[') throw NotATrace("it is a bare JSON array, and a trace is an object");
  if (peek() != '{') throw NotATrace("it is not JSON; a lone file may have no compression but gzip");
}

bool JsonFile::begins_with(std::string_view key) {
  expect_text();
  const std::size_t at = first_object(unread().substr(0, kMaxBannerBytes));
  if (at == kNone) return false;
  const std::string_view start = unread().substr(at, kSmallObjectBytes);
  const std::size_t length = start.find(key) == kNone ? kNone : value_length(start);
  Element value;
  return length != kNone && !parser_.parse(start.data(), length, /*realloc_if_needed=*/false)[key].get(value);
}

// A line that is no object, such as a warning, must not take the next one with it.
void JsonFile::skip_to_next_object() {
  if (unread().size() < kSmallObjectBytes) read_more();
  if (const std::size_t lead = lead_in(unread()); lead > 0) {
    begin_ += lead;
    return;
  }
  if (damaged_++ == 0) first_damage_ = offset();
  begin_ += line_length(unread());
}

std::vector<std::string> JsonFile::read_lines(const OnEvent& on_object) {
  std::vector<std::string> problems;
  bool in_line = false;
  try {
    while (true) {
      if (peek() != '{') {
        skip_to_next_object();
        continue;
      }
      in_line = true;
      const std::optional<Element> element = take_value();
      in_line = false;
      if (Object object; element && !element->get(object)) on_object(object);
    }
  } catch (const Stop& stop) {
    if (in_line || !text_.damage().empty()) problems.push_back(problem_text(stop));
  }
  note_damage(problems);
  return problems;
}

std::string JsonFile::problem_text(const Stop& stop) const {
  return fmt::format("{} at byte {}", text_.damage().empty() ? stop.why : text_.damage(), offset());
}

void JsonFile::note_damage(std::vector<std::string>& problems) const {
  if (damaged_ > 0)
    problems.push_back(
        fmt::format("{} left out, the first at byte {}", count_of(damaged_, "damaged value"), first_damage_));
}

std::vector<std::string> JsonFile::read(const OnMember& on_member, const OnEvent& on_event) {
  std::vector<std::string> problems;
  bool is_whole = false;
  try {
    expect_object();
    read_members(on_member, on_event);
    is_whole = true;
    peek();
    problems.push_back(fmt::format("more follows the trace at byte {}, and is not read", offset()));
  } catch (const Stop& stop) {
    if (!is_whole || !text_.damage().empty()) problems.push_back(problem_text(stop));
  }
  note_damage(problems);
  return problems;
}

}  // namespace ringside::analysis
