#include "cli/agent/sample_log.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "analysis/render/samples.h"
#include "analysis/text/phrases.h"
#include "cli/host/users.h"
#include "cli/io/output.h"
#include "common/base/atomic_file.h"
#include "common/map/store.h"

namespace ringside::cli {
namespace {

constexpr std::size_t kBytesAtOnce = 32 << 10;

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
      cursors_path_(folder_ / fmt::format(".{}places", file_prefix(node_))),
      files_(folder_, file_prefix(node_), options) {
  std::filesystem::create_directories(folder_);
  std::ifstream saved(cursors_path_);
  analysis::ProcessId id{};
  for (Cursor cursor; saved >> id.user >> id.pid >> id.start >> cursor.written >> cursor.seen;)
    cursors_[id] = cursor;
  save_cursors();
}

void SampleLog::report(const std::exception& error) {
  if (!std::exchange(failing_, true)) complain(std::string("samples are being lost: ") + error.what());
}

void SampleLog::take(const analysis::MapReading& reading) {
  const std::vector<ringside_sample>& samples = reading.samples;
  if (samples.empty() && !cursors_.contains(reading.id)) return;
  Cursor& cursor = cursors_[reading.id];
  cursor.seen = unix_now();
  if (samples.empty() || samples.back().sequence <= cursor.written) return;
  auto unwritten = std::ranges::upper_bound(samples, cursor.written, {}, &ringside_sample::sequence);
  dropped_ += samples.back().sequence - cursor.written - (samples.end() - unwritten);
  cursor.written = samples.back().sequence;
  cursors_changed_ = true;

  const std::string user = user_name(reading.id.user);
  std::string lines;
  try {
    for (auto sample = unwritten; sample != samples.end();) {
      Json json = analysis::sample_line(*sample++, reading.names, reading.process);
      json["node"] = node_;
      json["user"] = user;
      lines.append(json_text(json)).push_back('\n');
      if (lines.size() < kBytesAtOnce && sample != samples.end()) continue;
      files_.append(user, std::exchange(lines, {}));
      failing_ = false;
      unwritten = sample;
    }
  } catch (const std::system_error& error) {
    dropped_ += samples.end() - unwritten;
    report(error);
  }
}

// A user who starts processes without end keeps only the latest, which are more than can have maps.
void SampleLog::forget_old_cursors() {
  std::map<uid_t, std::multimap<Nanos, analysis::ProcessId, std::greater<>>> latest_first;
  for (const auto& [id, cursor] : cursors_) latest_first[id.user].emplace(cursor.seen, id);
  const Nanos since = unix_now() - 2 * kDeadMapAge;
  for (const auto& [user, processes] : latest_first) {
    std::size_t count = 0;
    for (const auto& [seen, id] : processes)
      if (++count > kMostEntries || seen < since) cursors_.erase(id);
  }
}

void SampleLog::save_cursors() {
  std::string text;
  for (const auto& [id, cursor] : cursors_)
    text += fmt::format("{} {} {} {} {}\n", id.user, id.pid, id.start, cursor.written, cursor.seen);
  AtomicFile file(cursors_path_, AtomicFile::IfTaken::kReplaceIt);
  file.write(text);
  file.commit();
}

void SampleLog::end_round() try {
  files_.close_old_files();
  if (!std::exchange(cursors_changed_, false)) return;
  forget_old_cursors();
  save_cursors();
} catch (const std::system_error& error) {
  report(error);
}

}  // namespace ringside::cli
