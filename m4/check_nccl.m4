dnl The plugin declares the ABI itself. nccl.h serves a test that holds our constants to NCCL's.
AC_DEFUN([CHECK_NCCL], [
  RINGSIDE_DEPENDENCY([nccl], [NCCL], [optional], [a test against nccl.h], [libnccl-dev or conda-forge's nccl], [
    CPPFLAGS="$CPPFLAGS -idirafter $srcdir/tests/rig/cuda-headers"
    RINGSIDE_PROBE_HEADER([nccl.h])])
])
