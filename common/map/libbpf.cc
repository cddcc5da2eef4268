#include "common/map/libbpf.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <filesystem>
#include <stdexcept>

#include "config.h"

#ifdef HAVE_LIBBPF
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <dlfcn.h>

#include <map>
#include <memory>
#include <vector>

#include "common/map/map_fields.h"
#endif

namespace ringside::bpf {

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

#ifdef HAVE_LIBBPF

void* find_symbol(const char* name) {
  static void* const library = dlopen("libbpf.so.1", RTLD_NOW | RTLD_LOCAL);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw std::runtime_error("libbpf.so.1 is not installed (package libbpf1)");
  return symbol;
}

namespace {

int checked(int result, const std::string& what) {
  if (result == -EPERM) throw_error(EPERM, what + ", which needs CAP_BPF");
  if (result < 0) throw_error(-result, what);
  return result;
}

class BtfBuilder {
 public:
  BtfBuilder() : btf_(LIBBPF(btf__new_empty)(), LIBBPF(btf__free)) {
    if (!btf_) throw std::bad_alloc();
  }

  int add(const FieldType& type) {
    if (const auto known = ids_.find(&type); known != ids_.end()) return known->second;
    if (type.shape != FieldType::kStruct) {
      const int encoding = type.shape == FieldType::kSigned ? BTF_INT_SIGNED
                           : type.shape == FieldType::kChar ? BTF_INT_CHAR
                                                            : 0;
      return ids_[&type] = ok(LIBBPF(btf__add_int)(btf_.get(), type.name, type.bytes, encoding));
    }
    // A struct's members must follow it directly, so their types go first.
    std::vector<int> member_ids;
    for (const Field& field : type.fields) member_ids.push_back(add_type_of(field));
    const int id = ok(LIBBPF(btf__add_struct)(btf_.get(), type.name, type.bytes));
    for (std::size_t i = 0; i < member_ids.size(); ++i)
      ok(LIBBPF(btf__add_field)(btf_.get(), type.fields[i].name, member_ids[i], type.fields[i].offset * 8,
                                0));
    return ids_[&type] = id;
  }

  // Unlike btf__load_into_kernel, this prints nothing when it is refused.
  Descriptor load() const {
    __u32 size = 0;
    const void* data = LIBBPF(btf__raw_data)(btf_.get(), &size);
    return Descriptor(checked(LIBBPF(bpf_btf_load)(data, size, nullptr), "cannot load the map's BTF"));
  }

 private:
  static int ok(int result) { return checked(result, "cannot build the map's BTF"); }

  int add_type_of(const Field& field) {
    const int element = add(*field.type);
    if (field.elements == 0) return element;
    return ok(LIBBPF(btf__add_array)(btf_.get(), add(kTypeOf<std::uint32_t>), element, field.elements));
  }

  std::unique_ptr<btf, void (*)(btf*)> btf_;
  std::map<const FieldType*, int> ids_;
};

}  // namespace

Descriptor create_map(std::uint32_t version) {
  const FieldType& value = version == 1 ? kTypeOf<ringside_map> : kMapOfVersion2;
  BtfBuilder types;
  bpf_map_create_opts options{};
  options.sz = sizeof options;
  options.map_flags = BPF_F_MMAPABLE;
  options.btf_key_type_id = types.add(kTypeOf<std::uint32_t>);
  options.btf_value_type_id = types.add(value);
  const Descriptor loaded = types.load();
  options.btf_fd = loaded.get();
  return Descriptor(checked(
      LIBBPF(bpf_map_create)(BPF_MAP_TYPE_ARRAY, "ringside", sizeof(std::uint32_t), value.bytes, 1, &options),
      "cannot create a BPF map"));
}

void pin(const Descriptor& map, const std::string& path) {
  checked(LIBBPF(bpf_obj_pin)(map.get(), path.c_str()), "cannot pin " + path);
}

PinnedMap open_pinned(const std::string& path) {
  Descriptor fd(checked(LIBBPF(bpf_obj_get)(path.c_str()), "cannot open the BPF map"));
  bpf_map_info info{};
  __u32 size = sizeof info;
  checked(LIBBPF(bpf_obj_get_info_by_fd)(fd.get(), &info, &size), "cannot ask about the BPF map");
  if (info.type != BPF_MAP_TYPE_ARRAY || !(info.map_flags & BPF_F_MMAPABLE))
    throw std::runtime_error("not a Ringside sample map");
  return {std::move(fd), std::size_t{info.value_size} * info.max_entries, info.id};
}

bool map_exists(std::uint32_t id) {
  __u32 next = 0;
  return LIBBPF(bpf_map_get_next_id)(id - 1, &next) == 0 && next == id;
}

#else
namespace {
[[noreturn]] void unavailable() { throw std::runtime_error("this build of Ringside has no libbpf"); }
}  // namespace

Descriptor create_map(std::uint32_t /*version*/) { unavailable(); }
void pin(const Descriptor& /*map*/, const std::string& /*path*/) { unavailable(); }
PinnedMap open_pinned(const std::string& /*path*/) { unavailable(); }
bool map_exists(std::uint32_t /*id*/) { unavailable(); }
#endif

}  // namespace ringside::bpf
