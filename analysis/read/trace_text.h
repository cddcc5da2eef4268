// A file's text. It may be gzipped, and a trace that was still running is made into JSON on the way.
#pragma once

#include <zlib.h>

#include <optional>

#include "common/trace/chrome_writer.h"
#include "common/trace/packed_trace.h"

namespace ringside::analysis {

using GzipFile = std::unique_ptr<gzFile_s, decltype(&gzclose)>;

// Every method throws std::runtime_error.
class TraceText {
 public:
  explicit TraceText(const std::string& path);
  TraceText(const TraceText&) = delete;
  TraceText& operator=(const TraceText&) = delete;

  // Gives fewer only at the end.
  std::size_t read(char* buffer, std::size_t size);
  std::uint64_t bytes_from_disk() const;
  // Why the text has ended early, if it has.
  const std::string& damage() const { return damage_; }

 private:
  std::size_t read_file(char* buffer, std::size_t size);
  void unpack_until(std::size_t size);

  GzipFile file_;
  std::string unread_, damage_;
  std::optional<PackedReader> packed_;
  std::optional<ChromeWriter> writer_;  // until the end of that
};

}  // namespace ringside::analysis
