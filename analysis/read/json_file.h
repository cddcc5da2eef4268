// Streams a Chrome trace, plain or gzipped and laid out in any way, a few events at a time.
#pragma once

#include <simdjson.h>

#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "analysis/read/progress.h"
#include "analysis/read/trace_text.h"

namespace ringside::analysis {

using Element = simdjson::dom::element;
using Object = simdjson::dom::object;

constexpr std::size_t kMaxValueBytes = 16 << 20;
constexpr std::size_t kMaxDepth = 64;

// The file is no trace, so nothing is lost by leaving it out.
struct NotATrace : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class JsonFile {
 public:
  // What they are given lasts only for the call.
  using OnMember = std::function<void(std::string_view key, Element value)>;
  using OnEvent = std::function<void(Object event)>;

  JsonFile(const std::string& path, Progress& progress);

  // Whether its first object is small and has this key. Throws NotATrace if it is empty or not UTF-8.
  bool begins_with(std::string_view key);
  // For such a file: hands over one object after another, and returns problems as `read` does.
  std::vector<std::string> read_lines(const OnEvent& on_object);

  // Hands over each element of "traceEvents", and the other members of the top object. Returns what
  // was wrong with the parts that it passed over. Throws std::runtime_error for a value beyond a limit.
  std::vector<std::string> read(const OnMember& on_member, const OnEvent& on_event);

 private:
  struct Stop {
    std::string why;
  };

  std::string_view unread() const { return {buffer_.data() + begin_, end_ - begin_}; }
  std::uint64_t offset() const { return bytes_read_ - unread().size(); }
  bool read_more();
  char peek();
  void expect_text();
  void expect_object();
  void skip_to_next_object();
  std::string problem_text(const Stop& stop) const;
  void note_damage(std::vector<std::string>& problems) const;
  std::optional<Element> take_value();
  bool take_batch(const OnEvent& on_event);
  void read_events(const OnEvent& on_event);
  void read_members(const OnMember& on_member, const OnEvent& on_event);

  TraceText text_;
  Progress& progress_;
  simdjson::dom::parser parser_;
  std::vector<char> buffer_{'['};  // a batch puts a bracket before its first byte
  std::size_t begin_ = 1, end_ = 1;
  std::uint64_t bytes_read_ = 0, bytes_reported_ = 0, one_by_one_until_ = 0;
  std::uint64_t damaged_ = 0, first_damage_ = 0;
};

}  // namespace ringside::analysis
