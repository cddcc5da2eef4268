#include "plugin/base/gpu.h"

#include <dlfcn.h>

namespace ringside {

int current_gpu() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver) return -1;
  const auto get_device = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuCtxGetDevice"));
  int device = -1;
  const bool known = get_device && get_device(&device) == 0;
  dlclose(driver);
  return known ? device : -1;
}

}  // namespace ringside
