#include "plugin/map/create.h"

#include <filesystem>

#include "common/map/bpf.h"
#include "plugin/base/log.h"

namespace ringside {
namespace {

namespace fs = std::filesystem;

constexpr Capacity kSmallCapacity{2048, 3072};

StoredMap create_pinned(const Settings& settings, const ringside_process& process) {
  if (!bpf::is_on_bpffs(settings.bpf_dir)) throw std::runtime_error(settings.bpf_dir + " is not on a bpffs");
  const std::string path = fs::path(settings.bpf_dir) / map_name(process.pid, process);
  StoredMap map = map_for_writing(create_pinned_map(path, process, settings.sample_weight), kFullCapacity,
                                  /*is_bpf=*/true);
  inform("samples go to the BPF map " + path);
  return map;
}

}  // namespace

StoredMap create_map_file(const Settings& settings, const ringside_process& process) {
  const Folder folder = make_run_folder(settings);
  if (fs::space(folder.path()).available < kScarceBytes) remove_dead_maps(own_run_place(settings), 0, 0);
  const Capacity capacity = fs::space(folder.path()).available < kRoomyBytes ? kSmallCapacity : kFullCapacity;

  const std::string name = map_name(process.pid, process), draft = "." + name;
  const int at = folder.descriptor().get();
  const Descriptor file =
      Descriptor::adopt(openat(at, draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file.valid()) throw_error(errno, "cannot create " + folder.path_of(name));
  try {
    // With every page in hand now, a disk that fills later cannot raise SIGBUS.
    if (const int error = posix_fallocate(file.get(), 0, static_cast<off_t>(map_bytes(capacity))))
      throw_error(error, "cannot allocate " + folder.path_of(name));
    StoredMap map = map_for_writing(file, capacity, /*is_bpf=*/false);
    initialise_map(map, process, settings.sample_weight);
    map.file = folder.path_of(name);
    if (renameat(at, draft.c_str(), at, name.c_str()) != 0)
      throw_error(errno, "cannot create " + folder.path_of(name));
    return map;
  } catch (const std::exception&) {
    folder.remove(draft);
    throw;
  }
}

StoredMap create_map(const Settings& settings, const ringside_process& process) {
  std::string no_bpf;
  try {
    return create_pinned(settings, process);
  } catch (const std::exception& error) {
    no_bpf = error.what();
  }
  try {
    StoredMap map = create_map_file(settings, process);
    // Most jobs have no BPF rights, so that is news only to someone who chose a folder for it.
    (settings.bpf_dir == default_bpf_dir() ? inform : warn)("samples go to a file in " + settings.run_dir +
                                                            ", not to RINGSIDE_BPF_DIR: " + no_bpf);
    return map;
  } catch (const std::exception& error) {
    warn("no samples will be kept until a map can be had. RINGSIDE_BPF_DIR: " + no_bpf +
         ". RINGSIDE_RUN_DIR: " + error.what());
    return {};
  }
}

}  // namespace ringside
