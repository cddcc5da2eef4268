dnl RINGSIDE_PROBE_TOOLKIT(VARIABLE, header, declaration), as the probe of a RINGSIDE_DEPENDENCY.
dnl Looks under the prefix that was given, or else on the compiler's path and then in the CUDA toolkit.
dnl The declaration must compile too, so that a toolkit which is too old is passed over.
AC_DEFUN([RINGSIDE_PROBE_TOOLKIT], [
  AC_MSG_CHECKING([for $2])
  AS_CASE([$ringside_wanted],
    [yes|if-found], [ringside_roots=". $CUDA_HOME $CUDA_PATH /usr/local/cuda"], [ringside_roots=$ringside_wanted])
  for ringside_root in $ringside_roots; do
    AS_IF([test "$ringside_root" != .], [
      $1_CPPFLAGS=
      for ringside_folder in include extras/CUPTI/include "targets/$host_cpu-linux/include"; do
        test ! -d "$ringside_root/$ringside_folder" ||
          $1_CPPFLAGS="$$1_CPPFLAGS -isystem $ringside_root/$ringside_folder"
      done])
    CPPFLAGS="$$1_CPPFLAGS $ringside_saved_CPPFLAGS"
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <$2>
      $3]])], [ringside_found=yes; break], [$1_CPPFLAGS=])
  done
  AC_MSG_RESULT([$ringside_found])
])
