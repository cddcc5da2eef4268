dnl Only the headers: libfabric loads the hook, and not the other way round.
AC_DEFUN([CHECK_LIBFABRIC], [
  RINGSIDE_DEPENDENCY([libfabric], [LIBFABRIC], [optional], [the libfabric hook], [libfabric-dev 1.17 or later],
    [RINGSIDE_PROBE_HEADER([rdma/providers/fi_prov.h])])
])
