// A file on its way to disk, under the name of a draft until it is whole. No link is ever followed to it.
#pragma once

#include <string>
#include <string_view>

#include "common/base/descriptor.h"

namespace ringside {

// Every method throws std::system_error.
class AtomicFile {
 public:
  enum class IfTaken {
    // x.json becomes x-1.json, and so on. The folder is made, and a draft that is not committed stays, for
    // `ringside recover`.
    kNumberIt,
    // Whatever has the name goes, a link too. A draft that is not committed is removed.
    kReplaceIt,
  };

  AtomicFile(std::string wanted, IfTaken if_taken, std::string_view draft_suffix = ".draft");
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();
  // Removes the draft. It does not throw.
  void discard();

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  const Descriptor& descriptor() const { return file_; }

 private:
  // Empty at the first attempt, then "-1", "-2" and so on.
  std::string next_number();
  void choose_free_name();
  void rename_beside_others();

  std::string wanted_, path_, draft_;
  IfTaken if_taken_;
  unsigned attempts_ = 0;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace ringside
