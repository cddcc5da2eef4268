#include "common/map/bpf.h"

#include <linux/bpf.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "common/base/text.h"
#include "common/map/btf.h"

namespace ringside::bpf {
namespace {

// The kernel refuses a request with any byte set that its command does not read.
bpf_attr blank_request() {
  bpf_attr request;
  std::memset(&request, 0, sizeof request);
  return request;
}

int call_kernel(bpf_cmd command, bpf_attr& request) {
  return static_cast<int>(syscall(SYS_bpf, command, &request, sizeof request));
}

std::uint64_t address_of(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

int checked_call(bpf_cmd command, bpf_attr& request, const std::string& what) {
  const int result = call_kernel(command, request);
  if (result < 0 && errno == EPERM) throw_error(EPERM, what + ", which needs CAP_BPF");
  if (result < 0) throw_error(errno, what);
  return result;
}

Descriptor load_btf(const std::string& bytes) {
  bpf_attr request = blank_request();
  request.btf = address_of(bytes.data());
  request.btf_size = bytes.size();
  return Descriptor::adopt(checked_call(BPF_BTF_LOAD, request, "cannot load the map's BTF"));
}

// Before Linux 5.11 a map counts as locked memory, and one over the limit is refused as if for lack of
// rights.
void throw_if_over_locked_limit(std::size_t bytes) {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
  throw_error(EPERM, "cannot create a BPF map of " + std::to_string(bytes >> 10) +
                         " KiB, as this user's maps must fit the locked-memory limit of " +
                         std::to_string(limit.rlim_cur >> 10) +
                         " KiB: raise `ulimit -l`, or systemd's LimitMEMLOCK");
}

}  // namespace

bool is_on_bpffs(const std::string& path) {
  struct statfs status {};
  std::filesystem::path existing = path;
  while (statfs(existing.c_str(), &status) != 0) {
    if (existing == existing.parent_path()) return false;
    existing = existing.parent_path();
  }
  return static_cast<std::uint32_t>(status.f_type) == BPF_FS_MAGIC;
}

bool is_on_bpffs(const Descriptor& file) {
  struct statfs status {};
  return fstatfs(file.get(), &status) == 0 && static_cast<std::uint32_t>(status.f_type) == BPF_FS_MAGIC;
}

Descriptor create_map() {
  const FieldType& value = kWholeMap;
  BtfBuilder types;
  bpf_attr request = blank_request();
  request.map_type = BPF_MAP_TYPE_ARRAY;
  request.key_size = sizeof(std::uint32_t);
  request.value_size = value.bytes;
  request.max_entries = 1;
  request.map_flags = BPF_F_MMAPABLE;
  copy_text(request.map_name, "ringside");
  request.btf_key_type_id = types.add(kTypeOf<std::uint32_t>);
  request.btf_value_type_id = types.add(value);
  // This takes the same rights as the map, and no locked memory.
  const Descriptor loaded = load_btf(types.bytes());
  request.btf_fd = loaded.get();
  Descriptor map = Descriptor::adopt(call_kernel(BPF_MAP_CREATE, request));
  if (map.valid()) return map;
  const int error = errno;
  if (error == EPERM) throw_if_over_locked_limit(value.bytes);
  throw_error(error,
              error == EINVAL ? "cannot create a BPF map, which needs Linux 5.5" : "cannot create a BPF map");
}

void pin(const Descriptor& map, const std::string& path) {
  bpf_attr request = blank_request();
  request.pathname = address_of(path.c_str());
  request.bpf_fd = map.get();
  checked_call(BPF_OBJ_PIN, request, "cannot pin " + path);
}

PinnedMap open_pinned(const std::string& path) {
  bpf_attr request = blank_request();
  request.pathname = address_of(path.c_str());
  Descriptor fd = Descriptor::adopt(checked_call(BPF_OBJ_GET, request, "cannot open the BPF map"));
  bpf_map_info info{};
  request = blank_request();
  request.info.bpf_fd = fd.get();
  request.info.info_len = sizeof info;
  request.info.info = address_of(&info);
  checked_call(BPF_OBJ_GET_INFO_BY_FD, request, "cannot ask about the BPF map");
  if (info.type != BPF_MAP_TYPE_ARRAY || !(info.map_flags & BPF_F_MMAPABLE))
    throw std::runtime_error("not a Ringside sample map");
  return {std::move(fd), std::size_t{info.value_size} * info.max_entries, info.id};
}

bool map_exists(std::uint32_t id) {
  bpf_attr request = blank_request();
  request.start_id = id - 1;
  return call_kernel(BPF_MAP_GET_NEXT_ID, request) == 0 && request.next_id == id;
}

}  // namespace ringside::bpf
