#include "common/map/store.h"

#include <sys/stat.h>

#include <filesystem>

#include "common/base/text.h"
#include "common/map/libbpf.h"
#include "plugin/base/log.h"

namespace ringside {
namespace {

namespace fs = std::filesystem;

constexpr std::uint32_t kSmallCapacity = 2048;

std::size_t bytes_for(std::uint32_t capacity) {
  return offsetof(ringside_map, samples) + capacity * sizeof(ringside_sample);
}

void initialise(const StoredMap& stored, const ringside_process& process, std::uint32_t weight) {
  auto* map = static_cast<ringside_map*>(stored.memory.get());
  map->header = {RINGSIDE_MAP_MAGIC, RINGSIDE_MAP_VERSION, stored.capacity, 0, unix_now(), weight, 0};
  map->process = process;
}

StoredMap create_pinned(const Settings& settings, const ringside_process& process) {
  if (!bpf::is_on_bpffs(settings.bpf_dir)) throw std::runtime_error(settings.bpf_dir + " is not on a bpffs");
  const std::string path = fs::path(settings.bpf_dir) / map_name(process.pid, process);
  StoredMap map = map_for_writing(create_pinned_map(path, process, settings.sample_weight),
                                  RINGSIDE_MAP_SAMPLES, /*is_bpf=*/true);
  inform("samples go to the BPF map " + path);
  return map;
}

StoredMap create_file(const Settings& settings, const ringside_process& process) {
  const fs::path folder = settings.run_dir;
  make_private_folder(folder);
  if (fs::space(folder).available < kScarceBytes) remove_dead_maps(folder, 0, 0);
  const std::uint32_t capacity =
      fs::space(folder).available < kRoomyBytes ? kSmallCapacity : RINGSIDE_MAP_SAMPLES;

  const fs::path path = folder / map_name(process.pid, process),
                 draft = folder / ("." + map_name(process.pid, process));
  const Descriptor file = Descriptor::open(draft, O_RDWR | O_CREAT | O_EXCL, 0600);
  if (!file.valid()) throw_error(errno, "cannot create " + path.string());
  try {
    // With every page in hand now, a disk that fills later cannot raise SIGBUS.
    if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(bytes_for(capacity))))
      throw_error(error, "cannot allocate " + path.string());
    StoredMap map = map_for_writing(file, capacity, /*is_bpf=*/false);
    initialise(map, process, settings.sample_weight);
    fs::rename(draft, path);
    return map;
  } catch (const std::exception&) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace

// A bpffs allows no dots. The time tells apart equal pids from different containers.
std::string map_name(int pid, const ringside_process& process) {
  return std::string(kMapPrefix) + std::to_string(pid) + "-" + std::to_string(process.start_unix_ns);
}

StoredMap map_for_writing(const Descriptor& file, std::uint32_t capacity, bool is_bpf) {
  Mapping memory = map_shared(file, bytes_for(capacity), PROT_READ | PROT_WRITE);
  madvise(memory.get(), bytes_for(capacity), MADV_DONTFORK);
  return {std::move(memory), capacity, is_bpf};
}

Descriptor create_pinned_map(const std::string& path, const ringside_process& process, std::uint32_t weight) {
  Descriptor fd = bpf::create_map();
  initialise(map_for_writing(fd, RINGSIDE_MAP_SAMPLES, /*is_bpf=*/true), process, weight);
  fs::create_directories(fs::path(path).parent_path());
  bpf::pin(fd, path);
  return fd;
}

void make_private_folder(const std::string& folder) {
  if (fs::create_directories(folder)) fs::permissions(folder, fs::perms::owner_all);
  // Anyone can make the default folder before we do.
  struct stat status {};
  if (folder == default_run_dir() &&
      (lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()))
    throw std::runtime_error(folder + " is not a folder of this user's");
}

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
    warn("no samples will be kept, unless an agent gives a map. RINGSIDE_BPF_DIR: " + no_bpf +
         ". RINGSIDE_RUN_DIR: " + error.what());
    return {};
  }
}

void remove_dead_maps(const std::string& folder, std::size_t keep, Nanos age) {
  std::vector<std::pair<Nanos, std::string>> dead;
  for (const std::string& path : list_maps(folder)) {
    try {
      const MapReader map(path, Links::kRefuse);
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
