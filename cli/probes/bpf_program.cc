#include "cli/probes/bpf_program.h"

#include "cli/probes/probe.h"
#include "config.h"

#ifdef HAVE_BPF_PROGRAMS
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <malloc.h>

#include <mutex>
#include <span>

#include "common/base/text.h"

namespace ringside::cli {
namespace {

alignas(8) constexpr unsigned char kCoresObject[] = {
#include "cli/probes/bpf/cores.inc"
};
alignas(8) constexpr unsigned char kRetransmitsObject[] = {
#include "cli/probes/bpf/retransmits.inc"
};

[[noreturn]] void throw_no_bpf(int error) {
  if (error == EPERM)
    throw Absent("its BPF program needs CAP_BPF and CAP_PERFMON, and before Linux 5.11 locked memory");
  throw Absent("its BPF program, which needs a kernel with BTF, was refused: " + error_text(error));
}

int table_in(bpf_object* object, const char* name) { return bpf_object__find_map_fd_by_name(object, name); }

}  // namespace

BpfProgram::BpfProgram(Which which) {
  // Loading holds the kernel's BTF in memory.
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  libbpf_set_print(nullptr);
  using Bytes = std::span<const unsigned char>;
  const Bytes bytes = which == kCores ? Bytes(kCoresObject) : Bytes(kRetransmitsObject);
  bpf_object* opened = bpf_object__open_mem(bytes.data(), bytes.size(), nullptr);
  if (!opened) throw_no_bpf(errno);
  object_.reset(opened, bpf_object__close);
  const int result = bpf_object__load(opened);
  malloc_trim(0);
  if (result < 0) throw_no_bpf(-result);
  bpf_link* link = bpf_program__attach(bpf_object__next_program(opened, nullptr));
  if (!link) throw_no_bpf(errno);
  link_.reset(link, bpf_link__destroy);
}

void BpfProgram::put(const char* table, const void* key, const void* value) {
  bpf_map_update_elem(table_in(object_.get(), table), key, value, BPF_ANY);
}

void BpfProgram::remove(const char* table, const void* key) {
  bpf_map_delete_elem(table_in(object_.get(), table), key);
}

bool BpfProgram::take_first(const char* table, void* key, void* value) {
  const int map = table_in(object_.get(), table);
  return bpf_map_get_next_key(map, nullptr, key) == 0 && bpf_map_lookup_elem(map, key, value) == 0 &&
         bpf_map_delete_elem(map, key) == 0;
}

}  // namespace ringside::cli
#else
namespace ringside::cli {

BpfProgram::BpfProgram(Which /*which*/) {
  throw Absent("this build of Ringside had no clang or libbpf for its BPF programs");
}
void BpfProgram::put(const char* /*table*/, const void* /*key*/, const void* /*value*/) {}
void BpfProgram::remove(const char* /*table*/, const void* /*key*/) {}
bool BpfProgram::take_first(const char* /*table*/, void* /*key*/, void* /*value*/) { return false; }

}  // namespace ringside::cli
#endif
