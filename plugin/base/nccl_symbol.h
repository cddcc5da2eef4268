#pragma once

#include <dlfcn.h>

namespace ringside {

// From the library that holds that address, which then stays loaded. Null if it exports no such symbol.
inline void* nccl_symbol(const void* of_nccl, const char* name) {
  Dl_info place{};
  void* nccl = dladdr(of_nccl, &place) != 0 ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* symbol = nccl ? dlsym(nccl, name) : nullptr;
  if (nccl && !symbol) dlclose(nccl);
  return symbol;
}

}  // namespace ringside
