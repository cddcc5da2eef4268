AC_DEFUN([CHECK_ZSTD], [
  RINGSIDE_DEPENDENCY([zstd], [ZSTD], [required], [packing summaries], [libzstd-dev],
    [RINGSIDE_PROBE_HEADER([zstd.h])])
])
