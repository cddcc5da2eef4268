#include "map/store.h"

#include <sys/stat.h>

#include <filesystem>

#include "base/log.h"
#include "base/text.h"
#include "map/libbpf.h"

namespace ringside {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDeadMapsKept = 32;
constexpr Nanos kDeadMapAge = 24 * 3600 * kSecond;

// NCCL needs /dev/shm itself, and a container often has only 64 MiB of it.
constexpr std::uintmax_t kRoomyBytes = 1 << 30, kScarceBytes = 16 << 20;
constexpr std::uint32_t kSmallCapacity = 2048;

// A bpffs allows no dots. The time tells apart equal pids from different containers.
std::string name_for(const ringside_process& process) {
  return std::string(kMapPrefix) + std::to_string(process.pid) + "-" + std::to_string(process.start_unix_ns);
}

std::size_t bytes_for(std::uint32_t capacity) {
  return offsetof(ringside_map, samples) + capacity * sizeof(ringside_sample);
}

StoredMap initialise(const Descriptor& file, std::uint32_t capacity, const Settings& settings,
                     const ringside_process& process) {
  Mapping memory = map_shared(file, bytes_for(capacity), PROT_READ | PROT_WRITE);
  madvise(memory.get(), bytes_for(capacity), MADV_DONTFORK);
  auto* map = static_cast<ringside_map*>(memory.get());
  map->header = {RINGSIDE_MAP_MAGIC, RINGSIDE_MAP_VERSION,   capacity, 0,
                 unix_now(),         settings.sample_weight, 0};
  map->process = process;
  return {std::move(memory), capacity};
}

StoredMap create_pinned(const Settings& settings, const ringside_process& process) {
  if (!bpf::is_on_bpffs(settings.bpf_dir)) throw std::runtime_error(settings.bpf_dir + " is not on a bpffs");
  const Descriptor fd = bpf::create_map();
  StoredMap map = initialise(fd, RINGSIDE_MAP_SAMPLES, settings, process);
  fs::create_directories(settings.bpf_dir);
  const std::string path = fs::path(settings.bpf_dir) / name_for(process);
  bpf::pin(fd, path);
  inform("samples go to the BPF map " + path);
  return map;
}

void make_private_folder(const std::string& folder) {
  if (fs::create_directories(folder)) fs::permissions(folder, fs::perms::owner_all);
  // Anyone can make the default folder before we do.
  struct stat status {};
  if (folder == default_run_dir() &&
      (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()))
    throw std::runtime_error(folder + " is not a folder of this user's");
}

StoredMap create_file(const Settings& settings, const ringside_process& process) {
  const fs::path folder = settings.run_dir;
  make_private_folder(folder);
  if (fs::space(folder).available < kScarceBytes) remove_dead_maps(folder, 0, 0);
  const std::uint32_t capacity =
      fs::space(folder).available < kRoomyBytes ? kSmallCapacity : RINGSIDE_MAP_SAMPLES;

  const fs::path path = folder / name_for(process), draft = folder / ("." + name_for(process));
  const Descriptor file = Descriptor::open(draft, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (!file.valid()) throw_error(errno, "cannot create " + path.string());
  try {
    // With every page in hand now, a disk that fills later cannot raise SIGBUS.
    if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes_for(capacity))))
      throw_error(error, "cannot allocate " + path.string());
    StoredMap map = initialise(file, capacity, settings, process);
    fs::rename(draft, path);
    return map;
  } catch (const std::exception&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace

StoredMap create_map(const Settings& settings, const ringside_process& process) {
  std::string no_bpf;
  try {
    return create_pinned(settings, process);
  } catch (const std::exception& error) {
    no_bpf = error.what();
  }
  try {
    StoredMap map = create_file(settings, process);
    // Most jobs have no BPF rights, so that is news only to someone who chose a folder for it.
    (settings.bpf_dir == default_bpf_dir() ? inform : warn)("samples go to a file in " + settings.run_dir +
                                                            ", not to RINGSIDE_BPF_DIR: " + no_bpf);
    return map;
  } catch (const std::exception& error) {
    warn("no samples will be kept. RINGSIDE_BPF_DIR: " + no_bpf + ". RINGSIDE_RUN_DIR: " + error.what());
    return {};
  }
}

void remove_dead_maps(const std::string& folder, std::size_t keep, Nanos age) {
  std::vector<std::pair<Nanos, std::string>> dead;
  for (const std::string& path : list_maps(folder)) {
    try {
      const MapReader map(path);
      if (map.liveness() != Liveness::kRunning) dead.emplace_back(map.header().heartbeat_unix_ns, path);
    } catch (const std::runtime_error&) {
      continue;  // another user's, a newer release's or not a map at all: not ours to remove
    }
  }
  std::ranges::sort(dead, std::greater());
  for (std::size_t i = 0; i < dead.size(); ++i)
    if (i >= keep || dead[i].first < unix_now() - age) unlink(dead[i].second.c_str());
}

void remove_old_maps(const Settings& settings) {
  for (const std::string& folder : {settings.bpf_dir, settings.run_dir}) {
    try {
      remove_dead_maps(folder, kDeadMapsKept, kDeadMapAge);
    } catch (const std::runtime_error&) {
      continue;  // a folder that we may not list holds no map of ours
    }
  }
}

}  // namespace ringside
