#include "analysis/read/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "analysis/read/archives.h"
#include "common/base/text.h"
#include "common/map/bpf.h"
#include "common/map/reader.h"

namespace ringside::analysis {
namespace {

namespace fs = std::filesystem;

constexpr int kMostNestedArchives = 3;
constexpr std::size_t kMostEntries = 100'000;
constexpr const char* kOtherName = "not named as a trace, a map or an archive is";

bool may_hold_a_capture(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  const bool ends_in_a_rank = name.find_last_of("0123456789") == name.size() - 1;
  return ends_in_a_rank || name.ends_with(".pkl") || name.ends_with(".pickle") ||
         name.find(".json") != std::string::npos || name.ends_with(".gz") || name.starts_with(kMapPrefix) ||
         has_name_of_archive(name);
}

class Search {
 public:
  void add_named(const std::string& path) {
    if (path == "-") {
      if (!seen_.insert(path).second) return;
      const std::string source = found_.unpacked.emplace_back(copy_of_stream(STDIN_FILENO)).proc_path();
      return add_file("standard input", source, is_archive(source));
    }
    if (!fs::exists(path)) throw_error(ENOENT, path);
    const fs::path normal = fs::path(path).lexically_normal();
    if (fs::is_directory(path)) return add_folder(normal);
    const bool can_be_probed = fs::is_regular_file(path) && !bpf::is_on_bpffs(path);
    if (is_new(normal))
      add_file(normal, path, can_be_probed && (has_name_of_archive(path) || is_archive(path)));
  }

  Found result() && {
    std::ranges::stable_sort(found_.files, {}, &FoundFile::path);
    return std::move(found_);
  }

 private:
  // Links can lead to one place twice, or round in a circle.
  bool is_new(const fs::path& path) {
    std::error_code error;
    const fs::path real = fs::canonical(path, error);
    return seen_.insert(error ? path : real).second;
  }

  void skip(const std::string& path, const std::string& cause) {
    found_.problems.push_back({path, cause, true});
  }

  void add_folder(const fs::path& folder) try {
    if (!is_new(folder)) return;
    const std::set<fs::path> entries{fs::directory_iterator(folder), fs::directory_iterator()};
    for (const fs::path& entry : entries) {
      std::error_code error;
      const fs::file_status status = fs::status(entry, error);
      if (error) {
        skip(entry, error.message());
      } else if (fs::is_directory(status)) {
        add_folder(entry);
      } else if (fs::is_socket(status)) {
        continue;  // each running process has one beside its map
      } else if (!fs::is_regular_file(status) || !may_hold_a_capture(entry)) {
        skip(entry, fs::is_regular_file(status) ? kOtherName : "not a plain file");
      } else if (is_new(entry)) {
        add_file(entry.lexically_normal(), entry, has_name_of_archive(entry));
      }
    }
  } catch (const fs::filesystem_error& error) {
    skip(folder, error.code().message());
    found_.failed = true;
  }

  void add_file(const std::string& path, const std::string& source, bool unpacks, int depth = 0) {
    if (unpacks) return add_archive(path, source, depth + 1);
    found_.files.push_back({path, source, fs::is_regular_file(source) ? fs::file_size(source) : 0});
  }

  void add_archive(const std::string& path, const std::string& source, int depth) {
    found_.archives.push_back(path);
    const std::size_t files_before = found_.files.size();
    const auto path_of = [&](const std::string& name) {
      return path + "/" + fs::path(name).lexically_normal().relative_path().string();
    };
    const auto wants = [&](const std::string& name, bool is_file) {
      if (++entries_ > kMostEntries)
        throw std::runtime_error(
            fmt::format("the archives have more than the limit of {} files", kMostEntries));
      if (is_file && may_hold_a_capture(name)) return true;
      skip(path_of(name), is_file ? kOtherName : "not a plain file");
      return false;
    };
    const auto take = [&](const std::string& name, Descriptor file) {
      const std::string unpacked = found_.unpacked.emplace_back(std::move(file)).proc_path();
      add_file(path_of(name), unpacked, has_name_of_archive(name), depth);
    };
    try {
      if (depth > kMostNestedArchives)
        throw std::runtime_error(
            fmt::format("archives nest deeper than the limit of {}", kMostNestedArchives));
      unpack(source, {wants, take});
    } catch (const std::runtime_error& error) {
      found_.problems.push_back({path, error.what(), found_.files.size() == files_before});
      found_.failed = true;
    }
  }

  Found found_;
  std::set<fs::path> seen_;
  std::size_t entries_ = 0;
};

}  // namespace

Found search_paths(const std::vector<std::string>& paths) {
  Search search;
  for (const std::string& path : paths) search.add_named(path);
  return std::move(search).result();
}

}  // namespace ringside::analysis
