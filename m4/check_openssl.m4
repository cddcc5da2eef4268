AC_DEFUN([CHECK_OPENSSL], [
  RINGSIDE_DEPENDENCY([openssl], [OPENSSL], [required], [certificates from the token], [libssl-dev],
    [RINGSIDE_PROBE_HEADER([openssl/core_names.h])])
])
