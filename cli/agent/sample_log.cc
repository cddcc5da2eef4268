#include "cli/agent/sample_log.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "cli/host/places.h"
#include "cli/maps.h"
#include "cli/output_file.h"
#include "cli/phrases.h"
#include "common/map/store.h"

namespace ringside::cli {
namespace {

// So that a quiet node's files are closed and shipped too.
constexpr Nanos kLongestFile = 3600 * kSecond;
constexpr std::size_t kBytesAtOnce = 32 << 10;
constexpr std::string_view kLogSuffix = ".jsonl";
constexpr std::size_t kTimeDigits = 19;

std::string file_prefix(std::string node) {
  std::ranges::replace_if(
      node, [](unsigned char letter) { return !std::isalnum(letter) && letter != '-' && letter != '.'; },
      '_');
  return "ringside-" + node + "-";
}

}  // namespace

SampleLog::SampleLog(const AgentOptions& options)
    : folder_(resolve_path(options.samples_dir)),
      node_(options.node),
      prefix_(file_prefix(node_)),
      places_path_(folder_ / ("." + prefix_ + "places")),
      file_limit_(options.samples_file_bytes),
      files_kept_(options.samples_files) {
  std::filesystem::create_directories(folder_);
  std::ifstream saved(places_path_);
  ProcessId id{};
  for (Place place; saved >> id.user >> id.pid >> id.start >> place.written >> place.seen;)
    places_[id] = place;
  save_places();
}

void SampleLog::open_next_file() {
  file_ = {};
  std::vector<std::filesystem::path> earlier;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix_) && name.ends_with(kLogSuffix) &&
        name.size() == prefix_.size() + kTimeDigits + kLogSuffix.size())
      earlier.push_back(entry.path());
  }
  std::ranges::sort(earlier, std::greater());
  for (std::size_t index = files_kept_ - 1; index < earlier.size(); ++index)
    std::filesystem::remove(earlier[index]);

  const std::string path = folder_ / words(prefix_, unix_now(), kLogSuffix);
  file_ = Descriptor::open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND, 0640);
  if (!file_.valid()) throw_error(errno, "cannot create " + path);
  file_bytes_ = 0;
  file_began_ = monotonic_now();
}

void SampleLog::append(const std::string& lines) {
  const bool is_due =
      file_bytes_ + lines.size() > file_limit_ || monotonic_now() - file_began_ > kLongestFile;
  if (!file_.valid() || (is_due && file_bytes_ > 0)) open_next_file();
  const ssize_t written = write(file_.get(), lines.data(), lines.size());
  if (written != std::ssize(lines)) {
    const int error = written < 0 ? errno : ENOSPC;
    // Half a line would spoil the next one too.
    if (ftruncate(file_.get(), static_cast<off_t>(file_bytes_)) != 0) file_ = {};
    throw_error(error, "cannot write in " + folder_.string());
  }
  file_bytes_ += written;
  failing_ = false;
}

void SampleLog::report(const std::exception& error) {
  if (!std::exchange(failing_, true)) complain(std::string("samples are being lost: ") + error.what());
}

void SampleLog::take(const Reading& reading) {
  Place& place = places_[reading.id];
  place.seen = unix_now();
  const std::vector<ringside_sample>& samples = reading.batch.samples;
  if (samples.empty() || samples.back().sequence <= place.written) return;
  auto unwritten = std::ranges::upper_bound(samples, place.written, {}, &ringside_sample::sequence);
  dropped_ += samples.back().sequence - place.written - (samples.end() - unwritten);
  place.written = samples.back().sequence;
  places_changed_ = true;

  const std::string user = user_name(reading.id.user);
  std::string lines;
  try {
    for (auto sample = unwritten; sample != samples.end();) {
      Json json = sample_line(*sample++, reading.names, reading.process);
      json["node"] = node_;
      json["user"] = user;
      lines.append(json_text(json)).push_back('\n');
      if (lines.size() < kBytesAtOnce && sample != samples.end()) continue;
      append(std::exchange(lines, {}));
      unwritten = sample;
    }
  } catch (const std::system_error& error) {
    dropped_ += samples.end() - unwritten;
    report(error);
  }
}

void SampleLog::save_places() {
  std::erase_if(places_, [since = unix_now() - 2 * kDeadMapAge](const auto& entry) {
    return entry.second.seen < since;
  });
  OutputFile file(places_path_, {});
  for (const auto& [id, place] : places_)
    file.write(words(id.user, " ", id.pid, " ", id.start, " ", place.written, " ", place.seen, "\n"));
  file.commit();
}

void SampleLog::end_round() try {
  if (std::exchange(places_changed_, false)) save_places();
} catch (const std::system_error& error) {
  report(error);
}

}  // namespace ringside::cli
