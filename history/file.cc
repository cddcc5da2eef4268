#include "history/file.h"

#include <sys/file.h>

#include <filesystem>
#include <mutex>

#include "common/base/folder.h"
#include "history/budget.h"
#include "history/salvage.h"

namespace ringside::history {
namespace {

namespace fs = std::filesystem;

constexpr std::array kFileSuffixes{"", "-wal", "-shm"};
constexpr Nanos kRetryReplacementAfter = 10 * kSecond;

// A private folder, which goes with what is in it.
class Workplace {
 public:
  static constexpr std::string_view kPrefix = "ringside-history-draft-";

  explicit Workplace(const fs::path& parent) : path_(parent / (std::string(kPrefix) + "XXXXXX")) {
    if (!mkdtemp(path_.data())) throw_error(errno, "cannot make a folder in " + parent.string());
  }
  Workplace(const Workplace&) = delete;
  Workplace& operator=(const Workplace&) = delete;
  ~Workplace() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string file(const char* name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// SQLite gives its other files the mode of this one.
void make_private_file(const std::string& path) { Descriptor::open(path, O_RDWR | O_CREAT | O_EXCL, 0600); }

}  // namespace

File::File(std::string folder, std::uint64_t size)
    : folder_(std::move(folder)),
      path_(Database::path_in(folder_)),
      damaged_path_(path_ + ".damaged"),
      size_(size) {
  take_folder();
  // An agent that was killed may have left one.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_))
    if (entry.path().filename().native().starts_with(Workplace::kPrefix)) fs::remove_all(entry);
}

void File::take_folder() {
  if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms{0700});
  Descriptor folder = Descriptor::open(folder_, O_RDONLY | O_DIRECTORY);
  if (!folder.valid() || faccessat(AT_FDCWD, folder_.c_str(), W_OK, AT_EACCESS) != 0)
    throw_error(errno, "cannot keep history in " + folder_);
  lock_.close();
  if (flock(folder.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw std::runtime_error("another agent keeps its history in " + folder_);
  lock_ = std::move(folder);
}

Database& File::database() {
  if (database_) return *database_;
  take_folder();
  make_private_file(path_);
  database_.emplace(path_, Database::Access::kWrite);
  files_ = files_now();
  limit_files(*database_, budget());
  return *database_;
}

File::Files File::files_now() const {
  Files files{};
  for (std::size_t index = 0; index < files.size(); ++index)
    stat((path_ + kFileSuffixes[index]).c_str(), &files[index]);
  return files;
}

std::uint64_t File::own_bytes() const {
  std::uint64_t bytes = 0;
  for (const struct stat& file : files_now()) bytes += file.st_size;
  return bytes;
}

std::uint64_t File::free_bytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(folder_, error);
  return error || space.capacity == 0 ? size_ * 2 : space.available;  // some file systems do not say
}

std::uint64_t File::share_of_disk() const { return (own_bytes() + free_bytes()) / 4 * 3; }

// It keeps the room that it has, or another program's runaway log would push out all of it, bit by bit.
std::uint64_t File::budget() const {
  return std::clamp(std::max(own_bytes(), share_of_disk()), kSmallestHistory, size_);
}

void File::notice_changes_by_others(std::optional<std::string>& loss) {
  if (!files_) return;
  const Files before = *files_, now = files_now();
  files_ = now;
  if (now[0].st_ino != before[0].st_ino) {
    const std::unique_lock lock(replacing_);
    close();
    // They are of the file that has gone, and would damage one that has taken its place.
    for (const char* suffix : {"-wal", "-shm"}) unlink((path_ + suffix).c_str());
    files_.reset();
    loss = "its file was deleted or replaced";
  } else if (now[0].st_size < before[0].st_size) {
    is_damaged_ = true;
  } else if (database_ && (now[1].st_ino != before[1].st_ino || now[2].st_ino != before[2].st_ino)) {
    const std::unique_lock lock(replacing_);
    close();  // which moves the log that only we can still see into the file
  }
}

std::optional<std::string> File::repair() {
  std::optional<std::string> loss;
  notice_changes_by_others(loss);
  if (loss) return loss;
  const std::uint64_t own = own_bytes();
  largest_ = std::max(largest_, own);
  // To make room in the file takes room on the disk. It gives up at most half of what it has had for that.
  const bool is_stuck = std::exchange(has_found_disk_full_, false) && unlink(damaged_path_.c_str()) != 0 &&
                        own > std::max(kSmallestHistory, share_of_disk()) && own > largest_ / 2;
  const bool is_too_large = static_cast<std::uint64_t>(files_now()[0].st_size) > most_file_bytes(size_);
  if (!is_damaged_ && !is_stuck && !is_too_large) return std::nullopt;
  if (monotonic_now() < next_replacement_) {
    if (is_damaged_) throw std::runtime_error(path_ + " is damaged, and could not be replaced yet");
    return std::nullopt;
  }
  next_replacement_ = monotonic_now() + kRetryReplacementAfter;
  close();
  if (is_damaged_) {
    const auto fill = [this](const std::string& draft) {
      Database target(draft, Database::Access::kWriteDraft);
      salvage(path_, target);
    };
    replace(fill, budget(), Old::kSetAside);
    loss = "its file was damaged";
  } else {
    shrink_to(std::clamp(share_of_disk(), kSmallestHistory, size_));
  }
  next_replacement_ = 0;
  return loss;
}

void File::shrink_to(std::uint64_t budget) try {
  replace([this](const std::string& draft) { Database(path_, Database::Access::kReadCopy).copy_to(draft); },
          budget, Old::kDelete);
} catch (const DatabaseError& error) {
  if (error.cause == DatabaseError::kDamaged) next_replacement_ = 0;
  throw;
}

void File::replace(const std::function<void(const std::string&)>& fill, std::uint64_t budget, Old old) {
  const bool has_room_beside = free_bytes() > 3 * own_bytes() + kSmallestHistory;
  const Workplace workplace(has_room_beside ? fs::path(folder_) : fs::temp_directory_path());
  const std::string whole = workplace.file("whole"), thinned = workplace.file("thinned");
  for (const std::string& draft : {whole, thinned}) make_private_file(draft);
  fill(whole);
  {
    Database draft(whole, Database::Access::kWriteDraft);
    keep_within_budget(draft, budget);
    draft.copy_to(thinned);
  }

  const std::unique_lock lock(replacing_);
  files_.reset();
  if (old == Old::kSetAside && files_now()[0].st_size > 0) fs::rename(path_, damaged_path_);
  // The log goes first, as it would damage the new file.
  for (const char* suffix : {"-wal", "-shm"}) unlink((path_ + suffix).c_str());
  if (has_room_beside) {
    fs::rename(thinned, path_);
  } else {
    unlink(path_.c_str());
    if (free_bytes() < 2 * fs::file_size(thinned)) unlink(damaged_path_.c_str());
    fs::copy_file(thinned, path_);
  }
  is_damaged_ = false;
}

void File::remove_damaged_copy_from_before(Nanos time) const {
  struct stat status {};
  if (stat(damaged_path_.c_str(), &status) == 0 && status.st_ctime < time / kSecond)
    unlink(damaged_path_.c_str());
}

}  // namespace ringside::history
