#include "common/base/atomic_file.h"

#include <cstdio>
#include <filesystem>

namespace ringside {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMaxAttempts = 100'000;

bool is_taken(const std::string& path) { return fs::exists(fs::symlink_status(path)); }

}  // namespace

AtomicFile::AtomicFile(std::string wanted, IfTaken if_taken, std::string_view draft_suffix)
    : wanted_(std::move(wanted)), path_(wanted_), if_taken_(if_taken) {
  if (const fs::path folder = fs::path(wanted_).parent_path();
      if_taken == IfTaken::kNumberIt && !folder.empty()) {
    std::error_code error;
    fs::create_directories(folder, error);
    if (error) throw std::system_error(error, "cannot make the folder " + folder.string());
  }
  while (!file_.valid()) {
    if (if_taken == IfTaken::kNumberIt) {
      // Holding the draft's name is what reserves the final one among ranks that were given one path.
      choose_free_name();
      draft_ = path_;
    } else {
      draft_ = path_ + "." + std::to_string(getpid()) + next_number();
    }
    draft_ += draft_suffix;
    file_ = Descriptor::open(draft_, O_RDWR | O_CREAT | O_EXCL, 0666);
    if (!file_.valid() && errno != EEXIST) throw_error(errno, "cannot create " + draft_);
  }
}

AtomicFile::~AtomicFile() {
  if (if_taken_ == IfTaken::kReplaceIt) discard();
}

void AtomicFile::discard() {
  if (!draft_.empty()) unlink(draft_.c_str());
  draft_.clear();
}

std::string AtomicFile::next_number() {
  if (attempts_ == kMaxAttempts) throw_error(EEXIST, "no free name for " + wanted_);
  const unsigned number = attempts_++;
  return number == 0 ? "" : "-" + std::to_string(number);
}

void AtomicFile::choose_free_name() {
  const fs::path wanted = wanted_;
  const std::string stem = (wanted.extension() == ".gz" ? wanted.stem() : wanted).stem();
  do {
    path_ = wanted.parent_path() / (stem + next_number() + wanted.filename().string().substr(stem.size()));
  } while (is_taken(path_));
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file_.get(), bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) {
      const int error = errno;
      const std::string failure = "cannot write " + draft_;
      if (size_ == 0) discard();
      throw_error(error, failure);
    }
    bytes.remove_prefix(written);
    size_ += written;
  }
}

void AtomicFile::commit() {
  if (file_.close() != 0) throw_error(errno, "cannot write " + draft_);
  if (if_taken_ == IfTaken::kNumberIt) {
    rename_beside_others();
  } else if (std::rename(draft_.c_str(), path_.c_str()) != 0) {
    throw_error(errno, "cannot write " + path_);
  }
  draft_.clear();
}

void AtomicFile::rename_beside_others() {
  while (renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE) != 0) {
    if (errno == EEXIST || is_taken(path_)) {
      choose_free_name();
    } else if (std::rename(draft_.c_str(), path_.c_str()) == 0) {  // NFS and Lustre lack the flag
      return;
    } else {
      throw_error(errno, "cannot rename " + draft_);
    }
  }
}

}  // namespace ringside
