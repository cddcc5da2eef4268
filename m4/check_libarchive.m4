AC_DEFUN([CHECK_LIBARCHIVE], [
  RINGSIDE_DEPENDENCY([libarchive], [LIBARCHIVE], [required], [traces in tar and zip archives], [libarchive-dev],
    [RINGSIDE_PROBE_HEADER([archive.h])])
])
