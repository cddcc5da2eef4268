#include "plugin/trace/trace_file.h"

#include <dlfcn.h>
#include <zlib.h>

#include <array>

#include "common/base/text.h"
#include "common/trace/format.h"
#include "plugin/base/log.h"

namespace ringside {
namespace {

// The next level takes twice as long, and saves a twelfth.
constexpr int kGzipLevel = 3;
constexpr int kGzipWindowBits = 15 + 16, kGzipMemoryLevel = 8;

struct Zlib {
  void* library = dlopen("libz.so.1", RTLD_NOW | RTLD_LOCAL);

  template <typename Function>
  Function* find(const char* name) const {
    return library ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }
  decltype(::deflateInit2_)* begin = find<decltype(::deflateInit2_)>("deflateInit2_");
  decltype(::deflate)* compress = find<decltype(::deflate)>("deflate");
  decltype(::deflateEnd)* end = find<decltype(::deflateEnd)>("deflateEnd");
};

const Zlib& zlib() {
  static const Zlib loaded;
  return loaded;
}

bool names_gzip(const std::string& path) { return lower_case(path).ends_with(trace_format::kGzipSuffix); }

}  // namespace

std::string TraceFile::possible_name(const std::string& path) {
  if (!names_gzip(path) || (zlib().begin && zlib().compress && zlib().end)) return path;
  warn("libz.so.1 cannot be loaded, so the file is not compressed");
  return path.substr(0, path.size() - trace_format::kGzipSuffix.size());
}

TraceFile::TraceFile(AtomicFile& file) : file_(file) {
  if (!names_gzip(file.path()) || !zlib().begin) return;
  stream_ = std::make_unique<z_stream>();
  if (zlib().begin(stream_.get(), kGzipLevel, Z_DEFLATED, kGzipWindowBits, kGzipMemoryLevel,
                   Z_DEFAULT_STRATEGY, ZLIB_VERSION, sizeof(z_stream)) != Z_OK)
    throw_error(ENOMEM, "cannot compress " + file.path());
}

TraceFile::~TraceFile() {
  if (stream_) zlib().end(stream_.get());
}

void TraceFile::write(std::string_view text) {
  if (text.empty()) return;
  stream_ ? compress(text, Z_SYNC_FLUSH) : file_.write(text);
}

void TraceFile::finish() {
  if (stream_) compress("", Z_FINISH);
}

void TraceFile::compress(std::string_view text, int flush) {
  std::array<char, 32 << 10> packed;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  stream_->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(text.data()));
  stream_->avail_in = text.size();
  do {
    stream_->next_out = reinterpret_cast<Bytef*>(packed.data());
    stream_->avail_out = packed.size();
    zlib().compress(stream_.get(), flush);
    file_.write({packed.data(), packed.size() - stream_->avail_out});
  } while (stream_->avail_out == 0);
}

}  // namespace ringside
