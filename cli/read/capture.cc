#include "cli/read/capture.h"

#include <map>
#include <mutex>

namespace ringside::cli {

Name name_of(std::string_view text) {
  thread_local std::map<std::string, Name, std::less<>> known;
  if (const auto found = known.find(text); found != known.end()) return found->second;
  static std::mutex mutex;  // threads that race in intern() may get two names for one text
  const std::lock_guard lock(mutex);
  const std::string copy(text);
  const Name name = intern(copy.c_str());
  if (known.size() < kMaxNames) known.emplace(copy, name);
  return name;
}

}  // namespace ringside::cli
