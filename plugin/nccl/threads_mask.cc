#include "plugin/nccl/threads_mask.h"

#include <link.h>

#include <cstdint>
#include <span>

namespace ringside::nccl {
namespace {

// What NCCL keeps for each thread, from 2.28 on.
struct ThreadsApiState {
  int group_depth, mask, group_state;
  void* group_handle;
};

struct TlsSearch {
  std::uintptr_t mask, state;
  bool is_in_tls = false;
};

int look_in_library(dl_phdr_info* library, std::size_t /*size*/, void* argument) {
  auto& search = *static_cast<TlsSearch*>(argument);
  bool has_mask = false;
  std::size_t tls_bytes = 0;
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (segment.p_type == PT_TLS) tls_bytes = segment.p_memsz;
    has_mask |=
        segment.p_type == PT_LOAD && search.mask - library->dlpi_addr - segment.p_vaddr < segment.p_memsz;
  }
  const auto tls = reinterpret_cast<std::uintptr_t>(library->dlpi_tls_data);
  search.is_in_tls = has_mask && tls != 0 && search.state >= tls &&
                     search.state + sizeof(ThreadsApiState) <= tls + tls_bytes;
  return static_cast<int>(has_mask);
}

}  // namespace

int* threads_copy_of(const int* mask, int value, void** group_handle) {
  if (!group_handle) return nullptr;
  TlsSearch search{reinterpret_cast<std::uintptr_t>(mask),
                   reinterpret_cast<std::uintptr_t>(group_handle) - offsetof(ThreadsApiState, group_handle)};
  dl_iterate_phdr(look_in_library, &search);
  if (!search.is_in_tls) return nullptr;
  auto* state = reinterpret_cast<ThreadsApiState*>(search.state);
  return state->group_depth == 0 && state->mask == value ? &state->mask : nullptr;
}

}  // namespace ringside::nccl
