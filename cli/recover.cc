// Makes a whole trace from the .partial file of a process that was killed, or whose disk filled up.
#include <fmt/core.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "analysis/read/trace_text.h"
#include "cli/io/output.h"
#include "cli/options/commands.h"
#include "common/base/atomic_file.h"
#include "common/base/text.h"
#include "common/trace/format.h"

namespace ringside::cli {
namespace {

namespace fs = std::filesystem;

// Far more than Ringside writes, and little enough to bound the depth of what is parsed.
constexpr std::size_t kLongestLine = 8 << 10;
constexpr std::size_t kWriteBytes = 1 << 20;

class Lines {
 public:
  explicit Lines(const fs::path& path) : text_(path) {}

  // Empty at the end, and at a line that has no end or is too long.
  std::string_view next() {
    if (unread_.size() < kLongestLine) read_more();
    const std::size_t end = unread_.substr(0, kLongestLine).find('\n');
    last_ = unread_.substr(0, std::min(end, kLongestLine - 1) + 1);
    unread_.remove_prefix(last_.size());
    return last_.ends_with('\n') ? trimmed(last_) : "";
  }
  // Once it has given a line that is no event.
  bool is_damaged() const { return !text_.damage().empty() || (!unread_.empty() && !last_.starts_with(']')); }

 private:
  void read_more() {
    const std::size_t kept = unread_.size();
    std::ranges::copy(std::string(unread_), buffer_.begin());
    unread_ = {buffer_.data(), kept + text_.read(&buffer_[kept], buffer_.size() - kept)};
  }

  analysis::TraceText text_;
  std::string buffer_ = std::string(kWriteBytes, '\0');
  std::string_view unread_, last_;
};

void absorb_metadata(Json& metadata, std::string_view event_text) {
  if (!event_text.starts_with(R"({"ph":"M")")) return;
  const Json event = Json::parse(event_text);
  if (event.value("name", "") != trace_format::kRunningMetadata) return;
  for (const auto& [key, value] : event.at("args").items()) {
    if (key == "communicators")
      metadata[key].push_back(value.at(0));
    else
      metadata[key] = value;
  }
}

// It is plain JSON, whatever the input was.
std::string output_path(fs::path input) {
  const bool is_partial = input.extension() == trace_format::kPartialSuffix;
  if (is_partial) input.replace_extension();
  if (input.extension() == trace_format::kGzipSuffix) input.replace_extension();
  return is_partial ? input : input.parent_path() / (input.stem().string() + "-recovered.json");
}

struct Recovered {
  std::string path;
  std::uint64_t events = 0;
};

Recovered recover_one(const fs::path& input) {
  Lines lines(input);
  const std::string head = std::string(lines.next()) + "\n";
  if (!head.starts_with(trace_format::kBegin) || !Json::accept(head + "]}"))
    throw std::runtime_error("not a trace as Ringside writes it");
  Json metadata = {{"dropped_events", 0}, {"communicators", Json::array()}};
  const std::string first(lines.next());
  if (Json::accept(first)) absorb_metadata(metadata, first);
  const int version = metadata.value("format_version", 0);
  if (version == 0) throw std::runtime_error("cut short before its first event");
  if (version > trace_format::kVersion)
    throw std::runtime_error(fmt::format("written by a newer Ringside (format version {})", version));

  // The input holds the temporary name that goes with the one we want.
  AtomicFile output(output_path(input), AtomicFile::IfTaken::kNumberIt, ".recovering");
  Recovered result;
  std::string pending = head + first + "\n";
  for (std::string_view line = lines.next(); line.starts_with(',') && Json::accept(line.substr(1));
       line = lines.next()) {
    absorb_metadata(metadata, line.substr(1));
    pending.append(line).append("\n");
    ++result.events;
    if (pending.size() >= kWriteBytes) output.write(std::exchange(pending, {}));
  }
  if (lines.is_damaged())
    complain(fmt::format("{}: line {} is damaged, so the trace ends before it", input.string(),
                         result.events + 3));
  metadata["reason"] = "cut_short";
  output.write(pending + "],\"ringside\":" + json_text(metadata) + "}\n");
  output.commit();
  result.path = output.path();
  return result;
}

std::vector<fs::path> partial_files(const fs::path& path) {
  if (!fs::is_directory(path)) return {path};
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(path))
    if (entry.path().extension() == trace_format::kPartialSuffix) files.push_back(entry.path());
  if (files.empty()) complain(path.string() + " has no .partial file");
  std::ranges::sort(files);
  return files;
}

}  // namespace

int recover(const std::vector<std::string>& paths, bool json) {
  int code = kDone;
  for (const std::string& path : paths) {
    for (const fs::path& input : partial_files(path)) {
      try {
        const Recovered recovered = recover_one(input);
        if (json)
          print_json({{"from", input.string()}, {"path", recovered.path}, {"events", recovered.events}});
        else
          print_line(fmt::format("{}: {} events", recovered.path, recovered.events));
      } catch (const std::exception& error) {
        complain(input.string() + ": " + error.what());
        code = kFailed;
      }
    }
  }
  return code;
}

}  // namespace ringside::cli
