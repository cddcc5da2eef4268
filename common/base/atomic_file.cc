#include "common/base/atomic_file.h"

#include <cstdio>
#include <filesystem>

namespace ringside {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMaxAttempts = 100'000;

bool is_taken(const std::string& path) { return fs::exists(fs::symlink_status(path)); }

}  // namespace

TraceFile::TraceFile(std::string wanted, std::string_view temporary_suffix) : wanted_(std::move(wanted)) {
  const fs::path folder = fs::path(wanted_).parent_path();
  std::error_code error;
  if (!folder.empty()) fs::create_directories(folder, error);
  if (error) throw std::system_error(error, "cannot make the folder " + folder.string());
  // Holding the temporary name is what reserves the final one among ranks that were given one path.
  while (!file_.valid()) {
    choose_next_name();
    partial_path_ = path_ + std::string(temporary_suffix);
    file_ = Descriptor::open(partial_path_, O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (!file_.valid() && errno != EEXIST) throw_error(errno, "cannot create " + partial_path_);
  }
}

void TraceFile::choose_next_name() {
  const fs::path wanted = wanted_;
  do {
    if (attempts_ == kMaxAttempts) throw_error(EEXIST, "no free name for " + wanted_);
    const std::string suffix = attempts_ == 0 ? "" : "-" + std::to_string(attempts_);
    path_ = wanted.parent_path() / (wanted.stem().string() + suffix + wanted.extension().string());
    ++attempts_;
  } while (is_taken(path_));
}

void TraceFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const int error = errno;
      if (size_ == 0) unlink(partial_path_.c_str());
      throw_error(error, "cannot write " + partial_path_);
    }
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void TraceFile::commit() {
  if (file_.close() != 0) throw_error(errno, "cannot write " + partial_path_);
  while (renameat2(AT_FDCWD, partial_path_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) != 0) {
    if (errno == EEXIST || is_taken(path_)) {
      choose_next_name();
    } else if (std::rename(partial_path_.c_str(), path_.c_str()) == 0) {  // NFS and Lustre lack the flag
      return;
    } else {
      throw_error(errno, "cannot rename " + partial_path_);
    }
  }
}

}  // namespace ringside
