dnl Sample maps do without it.
AC_DEFUN([CHECK_LIBBPF], [
  RINGSIDE_DEPENDENCY([libbpf], [LIBBPF], [optional], [loading the agent's probes], [libbpf-dev 1.0 or later], [
    AC_MSG_CHECKING([for libbpf 1.0 or later])
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
      #include <bpf/btf.h>
      #include <bpf/libbpf_version.h>
      static_assert(LIBBPF_MAJOR_VERSION == 1);]])], [ringside_found=yes])
    AC_MSG_RESULT([$ringside_found])])
])
