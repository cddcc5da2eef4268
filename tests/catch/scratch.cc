#include "tests/catch/scratch.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include "common/base/settings.h"

namespace fs = std::filesystem;

namespace {

fs::path make_folder() {
  std::string name = fs::temp_directory_path() / "ringside-test-XXXXXX";
  if (!mkdtemp(name.data())) ringside::throw_error(errno, name);
  return name;
}

}  // namespace

Scratch::Scratch(const Environment& settings) : path(make_folder()) {
  for (const ringside::SettingSpec& spec : ringside::setting_specs()) unsetenv(spec.name);
  Environment all = settings;
  all.insert({{"RINGSIDE_OUTPUT_DIR", path / "out"},
              {"RINGSIDE_RUN_DIR", path / "run"},
              {"RINGSIDE_AGENT_SOCKET", "off"},
              {"RINGSIDE_BPF_DIR", path / "no-bpf"}});
  for (const auto& [name, value] : all) setenv(name.c_str(), value.c_str(), 1);
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

std::vector<fs::path> Scratch::outputs() const {
  std::error_code missing;
  std::vector<fs::path> files(fs::directory_iterator(path / "out", missing), {});
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> Scratch::maps() const {
  std::vector<std::string> paths;
  if (const auto folder = ringside::Folder::named(path / "run"))
    for (const std::string& name : folder->list(ringside::kMapPrefix)) paths.push_back(folder->path_of(name));
  return paths;
}

ringside::MapReader Scratch::map() const {
  const std::vector<std::string> maps = this->maps();
  if (maps.size() != 1) throw std::runtime_error(std::to_string(maps.size()) + " maps, not 1");
  return ringside::MapReader(maps.front());
}

std::vector<ringside_sample> Scratch::samples(int kind) const {
  std::vector<ringside_sample> samples = map().new_samples().samples;
  std::erase_if(samples, [kind](const ringside_sample& sample) { return sample.kind != kind; });
  return samples;
}

bool eventually(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 3000; ++attempt, sleep_ms(10))
    if (condition()) return true;
  return false;
}

void sleep_ms(int milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

double resident_mib() {
  double total = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * getpagesize() / (1 << 20);
}
