#include "plugin/trace/file_names.h"

#include <ctime>
#include <filesystem>

#include "common/base/text.h"
#include "plugin/trace/trace_file.h"

namespace ringside {
namespace {

std::string default_file_name(const char* kind, const CaptureInfo& info) {
  const std::time_t seconds = (info.started + info.unix_offset) / kSecond;
  std::tm utc{};
  char stamp[32];
  std::strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &utc));
  const std::string rank = info.process.rank >= 0 ? "-rank" + std::to_string(info.process.rank) : "";
  return std::string(kind) + "-" + stamp + rank + host_in_file_name(info.process) +
         std::to_string(info.process.pid) + ".json";
}

}  // namespace

std::string host_in_file_name(const ringside_process& process) {
  std::string host = text_of(process.host);
  std::ranges::replace_if(
      host, [](unsigned char letter) { return !std::isalnum(letter) && letter != '-'; }, '_');
  return "-" + host + "-";
}

std::string path_of_capture(const std::string& path, const char* kind, const CaptureInfo& info,
                            bool compresses) {
  std::error_code ignored;
  if (!path.ends_with('/') && !std::filesystem::is_directory(path, ignored))
    return TraceFile::possible_name(path);
  return TraceFile::possible_name(std::filesystem::path(path) /
                                  (default_file_name(kind, info) + (compresses ? ".gz" : "")));
}

}  // namespace ringside
