#include "loaded_plugin.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace driver {
namespace {

enum Entry { kInit = 1, kStart, kStop, kState, kFinalize };

template <typename... Arguments>
void call(void* function, Arguments... arguments) {
  if (reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) != 0)
    throw std::runtime_error("a callback did not return 0");
}

class GuardedPage {
 public:
  GuardedPage()
      : memory_(static_cast<char*>(mmap(nullptr, 2 * size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    mprotect(memory_, size_, PROT_READ | PROT_WRITE);
  }
  GuardedPage(const GuardedPage&) = delete;
  GuardedPage& operator=(const GuardedPage&) = delete;
  ~GuardedPage() { munmap(memory_, 2 * size_); }

  void* copy_to_end(const void* bytes, std::size_t count) {
    return std::memcpy(memory_ + size_ - count, bytes, count);
  }

 private:
  std::size_t size_ = getpagesize();
  char* memory_;
};
thread_local GuardedPage guarded_page;

struct Log {
  std::mutex mutex;
  std::vector<std::string> warnings;
};
Log& log() {
  static Log* const kept_through_exit = new Log;
  return *kept_through_exit;
}

void logger(int level, unsigned long /*flags*/, const char* /*file*/, int /*line*/, const char* format, ...) {
  if (level != 2) return;
  char text[2048];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "%s\n", text);
  const std::lock_guard lock(log().mutex);
  log().warnings.emplace_back(text);
}

}  // namespace

LoadedPlugin::LoadedPlugin(const std::string& path, int version)
    : version(version),
      library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)),
      table_(static_cast<void* const*>(symbol("ncclProfiler_v" + std::to_string(version)))) {}

void* LoadedPlugin::symbol(const std::string& name) const {
  void* address = library_ ? dlsym(library_, name.c_str()) : nullptr;
  if (!address) throw std::runtime_error(dlerror());
  return address;
}

void* LoadedPlugin::init(const CommSpec& spec) {
  void* context = nullptr;
  int* mask_address = reinterpret_cast<int*>(&mask);
  if (version < 4)
    call(table_[kInit], &context, mask_address);
  else if (version == 4)
    call(table_[kInit], &context, mask_address, spec.name, spec.hash, spec.nodes, spec.ranks, spec.rank,
         logger);
  else
    call(table_[kInit], &context, spec.hash, mask_address, spec.name, spec.nodes, spec.ranks, spec.rank,
         logger);
  return context;
}

void LoadedPlugin::finalize(void* context) const { call(table_[kFinalize], context); }

void* LoadedPlugin::start(void* context, const Descriptor& descriptor) const {
  static char garbage;
  void* handle = &garbage;
  call(table_[kStart], context, &handle, guarded_page.copy_to_end(descriptor.data(), descriptor.size()));
  if (handle == &garbage) throw std::runtime_error("startEvent did not write the handle");
  return handle;
}

void LoadedPlugin::stop(void* handle) const { call(table_[kStop], handle); }

void LoadedPlugin::state(void* handle, int state, std::optional<std::uint64_t> value, int steps) const {
  const std::array<std::uint64_t, 2> words{value.value_or(0), static_cast<std::uint32_t>(steps)};
  call(table_[kState], handle, state,
       value ? guarded_page.copy_to_end(&words, version < 4 ? 16 : 8) : nullptr);
}

std::vector<std::string> LoadedPlugin::take_warnings() {
  const std::lock_guard lock(log().mutex);
  return std::exchange(log().warnings, {});
}

}  // namespace driver
