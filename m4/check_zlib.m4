AC_DEFUN([CHECK_ZLIB], [
  RINGSIDE_DEPENDENCY([zlib], [ZLIB], [required], [gzipped traces], [zlib1g-dev],
    [RINGSIDE_PROBE_HEADER([zlib.h])])
])
