// Where a user sends a result: a file, which replaces an earlier one once it is whole, or a pipe or a device.
#pragma once

#include <zlib.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/base/atomic_file.h"

namespace ringside::cli {

// Every method throws on failure.
class OutputFile {
 public:
  // A name that ends in .gz is compressed. Refuses to replace one of the inputs.
  OutputFile(std::string path, const std::vector<std::string>& inputs);

  // From any thread.
  void write(std::string_view bytes);
  void commit();
  std::uint64_t bytes_written() const { return bytes_; }

 private:
  std::string path_;
  std::optional<AtomicFile> draft_;  // none for a pipe or a device
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_{nullptr, gzclose};
  std::mutex mutex_;
  std::uint64_t bytes_ = 0;
  int error_ = 0;  // the first, which every thread then reports
};

}  // namespace ringside::cli
