AC_DEFUN([CHECK_LIBCURL], [
  RINGSIDE_DEPENDENCY([libcurl], [LIBCURL], [required], [asking agents], [libcurl4-openssl-dev],
    [RINGSIDE_PROBE_HEADER([curl/curl.h])])
])
