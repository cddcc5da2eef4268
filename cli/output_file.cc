#include "cli/output_file.h"

#include <filesystem>

#include "cli/phrases.h"
#include "common/base/descriptor.h"
#include "common/base/text.h"

namespace ringside::cli {

namespace fs = std::filesystem;

OutputFile::OutputFile(std::string path, const std::vector<std::string>& inputs) : path_(std::move(path)) {
  for (const std::string& input : inputs)
    if (std::error_code ignored; fs::equivalent(path_, input, ignored))
      throw std::runtime_error(path_ + " is one of the inputs, and would be lost");
  const char* mode = lower_case(path_).ends_with(".gz") ? "wbe1" : "wbeT";
  if (const fs::file_status status = fs::symlink_status(path_);
      !fs::exists(status) || fs::is_regular_file(status))
    draft_ = words(path_, ".", getpid(), ".draft");
  file_.reset(gzopen((draft_.empty() ? path_ : draft_).c_str(), mode));
  if (!file_) throw_error(errno, "cannot write " + path_);
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (error_ == 0 && gzfwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) error_ = errno;
  if (error_ != 0) throw_error(error_, "cannot write " + path_);
  bytes_ += bytes.size();
}

void OutputFile::commit() {
  if (gzclose(file_.release()) != Z_OK) throw_error(errno, "cannot write " + path_);
  if (!draft_.empty()) fs::rename(draft_, path_);
  draft_.clear();
}

}  // namespace ringside::cli
