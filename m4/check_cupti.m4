dnl Only the headers: the library is opened at run time.
AC_DEFUN([CHECK_CUPTI], [
  RINGSIDE_DEPENDENCY([cupti], [CUPTI], [optional], [kernel times in traces],
    [the CUDA toolkit or conda-forge's cuda-cupti-dev (12 or later)],
    [RINGSIDE_PROBE_TOOLKIT([CUPTI], [cupti_activity.h], [CUpti_ActivityKernel9 kernel;])])
])
