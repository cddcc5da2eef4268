// Puts a trace's text into its file, through gzip if the name ends in .gz. zlib is opened at run time, so
// that the plugin loads without it.
#pragma once

#include <memory>

#include "common/base/atomic_file.h"

struct z_stream_s;

namespace ringside {

// Every method throws what AtomicFile throws.
class TraceFile {
 public:
  // Without .gz, and with a warning, if there is no zlib.
  static std::string possible_name(const std::string& path);

  explicit TraceFile(AtomicFile& file);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile();

  // All of it can be read back, even if nothing follows.
  void write(std::string_view text);
  void finish();

 private:
  void compress(std::string_view text, int flush);

  AtomicFile& file_;
  std::unique_ptr<z_stream_s> stream_;  // null for plain text
};

}  // namespace ringside
