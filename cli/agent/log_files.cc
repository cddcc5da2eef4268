#include "cli/agent/log_files.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "analysis/text/json.h"

namespace ringside::cli {
namespace {

constexpr Nanos kLongestFile = 3600 * kSecond;
constexpr std::string_view kLogSuffix = ".jsonl";
constexpr std::size_t kTimeDigits = 19, kLongestSampleLine = 4096;

// For a file that an earlier agent wrote. Empty if it does not say.
std::string user_in_first_line(const std::string& path) {
  const Descriptor file = Descriptor::open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  std::string text(kLongestSampleLine, '\0');
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  const Json line = Json::parse(text.substr(0, text.find('\n')), nullptr, /*allow_exceptions=*/false);
  const auto user = line.find("user");
  return user != line.end() && user->is_string() ? user->get<std::string>() : "";
}

}  // namespace

LogFiles::LogFiles(std::filesystem::path folder, std::string prefix, const AgentOptions& options)
    : folder_(std::move(folder)),
      prefix_(std::move(prefix)),
      file_limit_(options.samples_file_bytes),
      files_kept_(options.samples_files) {}

// A shipper may have taken some away.
void LogFiles::list_files() {
  UsersByFile known = std::exchange(files_, {});
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix_) || !name.ends_with(kLogSuffix) ||
        name.size() != prefix_.size() + kTimeDigits + kLogSuffix.size())
      continue;
    files_[name] = known.contains(name) ? known[name] : user_in_first_line(entry.path());
  }
}

// The oldest of the user with the most, so that each gets an even share. A user who has left does not keep
// one for good: before those go files that a quiet host would have rotated out by now.
LogFiles::UsersByFile::iterator LogFiles::file_to_remove(const std::string& writer) {
  const Nanos stale_before = unix_now() - static_cast<Nanos>(files_kept_) * kLongestFile;
  const std::string first_fresh_name =
      fmt::format("{}{:0{}}", prefix_, std::max<Nanos>(stale_before, 0), kTimeDigits);
  std::map<std::string, std::size_t> counts{{writer, 1}};
  for (const auto& [name, user] : files_) ++counts[user];
  auto chosen = files_.end();
  for (auto file = files_.begin(); file != files_.end(); ++file) {
    const auto& [name, user] = *file;
    if (const auto open = open_by_user_.find(user); open != open_by_user_.end() && open->second.name == name)
      continue;
    if (name < first_fresh_name) return file;
    if (chosen == files_.end() || counts[user] > counts[chosen->second]) chosen = file;
  }
  return chosen;
}

LogFiles::OpenFile& LogFiles::open_next_file(const std::string& user) {
  open_by_user_.erase(user);
  list_files();
  while (files_.size() >= files_kept_) {
    const auto victim = file_to_remove(user);
    if (victim == files_.end()) throw_error(EDQUOT, "more users are writing than --samples-files allows");
    std::filesystem::remove(folder_ / victim->first);
    files_.erase(victim);
  }
  const std::string name = fmt::format("{}{}{}", prefix_, unix_now(), kLogSuffix), path = folder_ / name;
  Descriptor file = Descriptor::open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND, 0640);
  if (!file.valid()) throw_error(errno, "cannot create " + path);
  files_[name] = user;
  return open_by_user_[user] = {std::move(file), name, 0, monotonic_now()};
}

void LogFiles::append(const std::string& user, const std::string& lines) {
  const auto open = open_by_user_.find(user);
  const bool has_room = open != open_by_user_.end() &&
                        (open->second.bytes == 0 || open->second.bytes + lines.size() <= file_limit_);
  OpenFile& file = has_room ? open->second : open_next_file(user);
  const ssize_t written = write(file.descriptor.get(), lines.data(), lines.size());
  if (written != std::ssize(lines)) {
    const int error = written < 0 ? errno : ENOSPC;
    // Half a line would spoil the next one too.
    if (ftruncate(file.descriptor.get(), static_cast<off_t>(file.bytes)) != 0) open_by_user_.erase(user);
    throw_error(error, "cannot write in " + folder_.string());
  }
  file.bytes += written;
}

void LogFiles::close_old_files() {
  std::erase_if(open_by_user_, [since = monotonic_now() - kLongestFile](const auto& entry) {
    return entry.second.began < since;
  });
}

}  // namespace ringside::cli
