AC_DEFUN([CHECK_FMT], [
  RINGSIDE_DEPENDENCY([fmt], [FMT], [required], [formatting text], [libfmt-dev],
    [RINGSIDE_PROBE_HEADER([fmt/core.h])])
])
