#include "cli/io/output_file.h"

#include <sys/stat.h>

#include <filesystem>

#include "cli/io/output.h"
#include "common/base/text.h"

namespace ringside::cli {
namespace {

namespace fs = std::filesystem;

// Such as /dev/stdout and /dev/fd/3. No other user can plant a link in these folders.
bool is_link_to_own_descriptor(const fs::path& path) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(fs::absolute(path).parent_path(), ignored);
  return fs::is_symlink(path, ignored) &&
         (folder == "/dev" || folder == fs::canonical("/proc/self/fd", ignored));
}

// A pipe or a device is written as it is, unless another user has put it there. Empty for anything else.
std::optional<Descriptor> open_stream(const std::string& path) {
  if (is_link_to_own_descriptor(path)) return Descriptor::open(path, O_WRONLY | O_TRUNC);
  const Descriptor found = Descriptor::open(path, O_PATH | O_NOFOLLOW);
  struct stat status {};
  if (!found.valid() || fstat(found.get(), &status) != 0 || S_ISREG(status.st_mode)) return std::nullopt;
  if (S_ISDIR(status.st_mode)) throw_error(EISDIR, "cannot write " + path);
  if (S_ISLNK(status.st_mode)) {
    complain(path + " is a link, which is replaced and not followed");
    return std::nullopt;
  }
  const bool is_device = S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode);  // only root can make one
  if (!is_device && status.st_uid != geteuid())
    throw std::runtime_error(path + " is another user's pipe or socket");
  return Descriptor::open(found.proc_path(), O_WRONLY);
}

}  // namespace

OutputFile::OutputFile(std::string path, const std::vector<std::string>& inputs) : path_(std::move(path)) {
  for (const std::string& input : inputs)
    if (std::error_code ignored; fs::equivalent(path_, input, ignored))
      throw std::runtime_error(path_ + " is one of the inputs, and would be lost");
  std::optional<Descriptor> target = open_stream(path_);
  if (!target) target = draft_.emplace(path_, AtomicFile::IfTaken::kReplaceIt).descriptor().duplicate();
  if (target->valid())
    file_.reset(gzdopen(target->release(), lower_case(path_).ends_with(".gz") ? "wb1" : "wbT"));
  if (!file_) throw_error(errno, "cannot write " + path_);
}

void OutputFile::write(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (error_ == 0 && gzfwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) error_ = errno;
  if (error_ != 0) throw_error(error_, "cannot write " + path_);
  bytes_ += bytes.size();
}

void OutputFile::commit() {
  if (gzclose(file_.release()) != Z_OK) throw_error(errno, "cannot write " + path_);
  if (draft_) draft_->commit();
}

}  // namespace ringside::cli
