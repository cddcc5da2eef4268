dnl NVTX is headers alone.
AC_DEFUN([CHECK_NVTX], [
  RINGSIDE_DEPENDENCY([nvtx], [NVTX], [optional], [ranges for Nsight Systems],
    [the CUDA toolkit or conda-forge's cuda-nvtx-dev],
    [RINGSIDE_PROBE_TOOLKIT([NVTX], [nvtx3/nvToolsExt.h], [nvtxDomainHandle_t domain;])])
])
