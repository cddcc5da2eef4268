// A trace on its way to disk: under a temporary name until it is whole, and never over another file.
#pragma once

#include <string>
#include <string_view>

#include "common/base/descriptor.h"
#include "common/trace/format.h"

namespace ringside {

// Every method throws std::system_error. A file that is not committed stays, for `ringside recover`.
class TraceFile {
 public:
  // Makes the folder if need be. If `wanted` is taken, x.json becomes x-1.json, and so on.
  explicit TraceFile(std::string wanted, std::string_view temporary_suffix = trace_format::kPartialSuffix);

  void write(std::string_view bytes);
  void commit();

  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  const Descriptor& descriptor() const { return file_; }

 private:
  void choose_next_name();

  std::string wanted_, path_, partial_path_;
  unsigned attempts_ = 0;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

}  // namespace ringside
