AC_PREREQ([2.69])
AC_INIT([Ringside], [0.1.0], [], [ringside])
AC_CONFIG_SRCDIR([include/ringside/ringside.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

# With debugging data, the build takes half as long again.
: "${CXXFLAGS=-O2}"
AC_PROG_CC
AC_PROG_CXX
AC_SUBST([ARFLAGS], [cr])
AM_PROG_AR
LT_INIT([disable-static pic-only])
AC_LANG([C++])

CXX="$CXX -std=c++20"
CXXCPP="$CXX -E"
AC_MSG_CHECKING([for C++20 on 64-bit Linux])
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
  #include <linux/magic.h>
  #include <atomic>
  int n;
  std::atomic_ref<int> reference(n);
  enum class E { e };
  using enum E;
  static_assert(sizeof(void*) == 8);]])],
  [AC_MSG_RESULT([yes])],
  [AC_MSG_RESULT([no])
   AC_MSG_ERROR([Ringside needs 64-bit Linux, and GCC 11 or Clang 14 or later.])])
AC_SEARCH_LIBS([dlopen], [dl])
AC_SEARCH_LIBS([pthread_create], [pthread])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_FLAGS="-Wall -Wextra -Wno-missing-field-initializers"
AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

AC_ARG_ENABLE([sanitizer],
  [AS_HELP_STRING([--enable-sanitizer=LIST], [build with -fsanitize=LIST: address,undefined or thread])],
  [AS_IF([test "$enableval" != no], [
     SANITIZER=$enableval
     AC_DEFINE([SANITIZED], [1], [Built with a sanitizer.])
     SANITIZER_FLAGS="-fsanitize=$enableval -fno-sanitize-recover=all -fno-omit-frame-pointer"
     # Only Clang has this check. NCCL's and CUPTI's tables of functions are not typed as their callers' are.
     AS_IF([$CXX -fno-sanitize=function -E -x c++ /dev/null >/dev/null 2>&1],
       [SANITIZER_FLAGS="$SANITIZER_FLAGS -fno-sanitize=function"])])])
AM_CONDITIONAL([SANITIZED], [test -n "$SANITIZER"])
AM_CONDITIONAL([THREAD_SANITIZED], [test "$SANITIZER" = thread])
AC_SUBST([SANITIZER])
AC_SUBST([SANITIZER_FLAGS])

AC_ARG_ENABLE([static-runtime],
  [AS_HELP_STRING([--enable-static-runtime], [link GCC's C++ runtime in, hidden, for hosts with an older one])])
AS_IF([test "$enable_static_runtime" = yes], [
  # libtool drops -static-libstdc++, and links shared objects with this list.
  postdeps_CXX="-l:libstdc++.a -lm -lgcc -lgcc_eh -lc -lgcc"
  AC_SUBST([RUNTIME_LDFLAGS], ["-Wc,-static-libstdc++ -Wc,-static-libgcc -Wl,--exclude-libs,ALL"])])

CHECK_LIBBPF
CHECK_BPF_COMPILER
CHECK_LIBFABRIC
CHECK_NVTX
CHECK_CUPTI
CHECK_NLOHMANN_JSON
CHECK_CLI11
CHECK_FMT
CHECK_SIMDJSON
CHECK_ZLIB
CHECK_LIBARCHIVE
CHECK_PROMETHEUS_CPP
CHECK_SQLITE
CHECK_ZSTD
CHECK_LIBMICROHTTPD
CHECK_LIBCURL
CHECK_OPENSSL
CHECK_NCURSES
CHECK_CATCH2
CHECK_NCCL

AC_ARG_VAR([PYTEST], [the command that runs pytest])
AC_CHECK_PROGS([PYTEST], [pytest-3 pytest], [pytest-3])

AC_CONFIG_FILES([GNUmakefile])
AC_OUTPUT
# Also under --quiet, which is how make runs this.
echo "Ringside's optional parts:$ringside_list"
