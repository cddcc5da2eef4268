#include "analysis/read/archives.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>

#include "common/base/text.h"

namespace ringside::analysis {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBlockBytes = 64 << 10;

using Archive = std::unique_ptr<archive, decltype(&archive_read_free)>;

[[noreturn]] void fail(const Archive& reader) {
  const char* cause = archive_error_string(reader.get());
  throw std::runtime_error(fmt::format("cannot unpack it: {}", cause ? cause : "it is damaged"));
}

// Not all of libarchive's filters, as some run other programs.
Archive open_archive(const std::string& path) {
  Archive reader(archive_read_new(), archive_read_free);
  for (const auto support :
       {archive_read_support_format_tar, archive_read_support_format_zip, archive_read_support_filter_gzip,
        archive_read_support_filter_bzip2, archive_read_support_filter_xz, archive_read_support_filter_zstd})
    support(reader.get());
  if (archive_read_open_filename(reader.get(), path.c_str(), kBlockBytes) != ARCHIVE_OK) fail(reader);
  return reader;
}

// It leaves a twentieth of the disk free, or 1 GiB, as a job may be writing there too.
class Scratch {
 public:
  Scratch() {
    std::string name = folder_ / "ringside-XXXXXX";
    file_ = Descriptor::adopt(mkostemp(name.data(), O_CLOEXEC));
    if (!file_.valid()) throw_error(errno, "cannot make a file in " + folder_.string());
    unlink(name.c_str());
    const fs::space_info space = fs::space(folder_);
    room_ =
        space.available -
        std::min<std::uintmax_t>(space.available, std::min<std::uintmax_t>(space.capacity / 20, kSpareBytes));
  }

  void expect(std::uint64_t bytes) const {
    if (bytes > room_)
      throw std::runtime_error(
          fmt::format("{} has too little room to unpack it; set TMPDIR", folder_.string()));
  }

  // read(buffer, size) gives the next bytes, and 0 at the end.
  template <typename Read>
  Descriptor fill(Read read) && {
    std::vector<char> buffer(kBlockBytes);
    std::ofstream output(file_.proc_path());
    while (const std::size_t bytes = read(buffer.data(), buffer.size())) {
      expect(bytes);
      room_ -= bytes;
      if (!output.write(buffer.data(), static_cast<std::streamsize>(bytes)).flush())
        throw_error(errno, "cannot write in " + folder_.string());
    }
    return std::move(file_);
  }

 private:
  static constexpr std::uintmax_t kSpareBytes = 1 << 30;

  const fs::path folder_ = fs::temp_directory_path();
  Descriptor file_;
  std::uintmax_t room_ = 0;
};

}  // namespace

bool has_name_of_archive(const std::string& path) {
  const std::string name = lower_case(fs::path(path).filename().string());
  const auto has_ending = [&](std::string_view ending) { return name.ends_with(ending); };
  return std::ranges::any_of(std::array{".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".zip"},
                             has_ending);
}

bool is_archive(const std::string& path) try {
  archive_entry* entry = nullptr;
  const int result = archive_read_next_header(open_archive(path).get(), &entry);
  return result == ARCHIVE_OK || result == ARCHIVE_WARN;
} catch (const std::runtime_error&) {
  return false;
}

void unpack(const std::string& path, const ArchiveVisitor& visitor) {
  const Archive reader = open_archive(path);
  archive_entry* entry = nullptr;
  for (int result = 0; (result = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
    if (result != ARCHIVE_OK && result != ARCHIVE_WARN) fail(reader);
    const char* text = archive_entry_pathname(entry);
    const std::string name = text ? text : fmt::format("unnamed-{}.json", archive_file_count(reader.get()));
    const bool is_file = archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry);
    if (archive_entry_filetype(entry) == AE_IFDIR || !visitor.wants(name, is_file)) continue;
    Scratch scratch;
    scratch.expect(std::max<la_int64_t>(archive_entry_size(entry), 0));
    visitor.take(name, std::move(scratch).fill([&](char* buffer, std::size_t size) {
      const la_ssize_t bytes = archive_read_data(reader.get(), buffer, size);
      if (bytes < 0) fail(reader);
      return static_cast<std::size_t>(bytes);
    }));
  }
}

Descriptor copy_of_stream(int stream) {
  return Scratch().fill([stream](char* buffer, std::size_t size) {
    const ssize_t bytes = TEMP_FAILURE_RETRY(read(stream, buffer, size));
    if (bytes < 0) throw_error(errno, "cannot read it");
    return static_cast<std::size_t>(bytes);
  });
}

}  // namespace ringside::analysis
