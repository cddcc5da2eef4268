AC_DEFUN([CHECK_LIBMICROHTTPD], [
  RINGSIDE_DEPENDENCY([libmicrohttpd], [LIBMICROHTTPD], [required], [serving HTTP], [libmicrohttpd-dev],
    [RINGSIDE_PROBE_HEADER([microhttpd.h])])
])
