#include "cli/watch/kept_reports.h"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <fstream>
#include <sstream>

#include "analysis/ledger/losses.h"
#include "common/base/atomic_file.h"
#include "common/base/folder.h"

namespace ringside::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto kReportIsFreshFor = std::chrono::minutes(5);
constexpr auto kReportsKeptFor = std::chrono::days(30);
constexpr std::uintmax_t kMostBytesOfReports = 1 << 30;
constexpr std::string_view kReportPrefix = "report-";

// No user's text becomes a path.
std::string digits_for(const std::string& text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), hash.data());
  return fmt::format("{:02x}", fmt::join(std::span(hash).first(8), ""));
}

struct KeptFile {
  fs::path path;
  fs::file_time_type time;
  std::uintmax_t bytes;
};

// The newest first.
std::vector<KeptFile> kept_files(const fs::path& folder, std::string_view prefix) {
  std::vector<KeptFile> files;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with(prefix) || entry.path().extension() != ".html")
      continue;
    if (KeptFile file{entry.path(), entry.last_write_time(error), entry.file_size(error)}; !error)
      files.push_back(std::move(file));
  }
  std::ranges::sort(files, std::greater(), &KeptFile::time);
  return files;
}

}  // namespace

std::string finding_id(const analysis::JobReport& job, const analysis::Finding& finding) {
  const analysis::Part part = blame_of(finding).part;
  return digits_for(fmt::format("{} {} {} {} {} {}", job.user, job.started, finding.kind(), part.host,
                                part.peer_host, part.shared_switch));
}

KeptReports::KeptReports(const std::string& folder) : folder_(folder) {
  try {
    fs::create_directories((fs::absolute(folder) / "").parent_path().parent_path());
    Folder::make_private(folder);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("--reports-dir {}: {}", folder, error.what()));
  }
}

fs::path KeptReports::path_of(const analysis::JobReport& job, const analysis::Finding& finding) const {
  return folder_ / fmt::format("{}{}-{}-{}.html", kReportPrefix, digits_for(job.name),
                               finding_id(job, finding), job.user);
}

bool KeptReports::wants(const analysis::JobReport& job, const analysis::Finding& finding) const {
  std::error_code error;
  const fs::file_time_type time = fs::last_write_time(path_of(job, finding), error);
  return error || time < fs::file_time_type::clock::now() - kReportIsFreshFor;
}

void KeptReports::keep(const analysis::JobReport& job, const analysis::Finding& finding,
                       const std::string& page) {
  AtomicFile file(path_of(job, finding), AtomicFile::IfTaken::kReplaceIt);
  file.write(page);
  file.commit();
  remove_oldest();
}

std::optional<std::string> KeptReports::page(const std::string& job, const std::string& id,
                                             std::optional<uid_t> owner) const {
  const std::string prefix =
      fmt::format("{}{}-{}", kReportPrefix, digits_for(job), id.empty() ? "" : id + "-");
  for (const KeptFile& kept : kept_files(folder_, prefix)) {
    if (owner && !kept.path.stem().string().ends_with(fmt::format("-{}", *owner))) continue;
    if (const std::ifstream file(kept.path); file) return (std::ostringstream() << file.rdbuf()).str();
  }
  return std::nullopt;
}

void KeptReports::remove_oldest() const {
  std::uintmax_t bytes = 0;
  for (const KeptFile& kept : kept_files(folder_, kReportPrefix)) {
    std::error_code ignored;
    if ((bytes += kept.bytes) > kMostBytesOfReports ||
        kept.time < fs::file_time_type::clock::now() - kReportsKeptFor)
      fs::remove(kept.path, ignored);
  }
}

}  // namespace ringside::cli
