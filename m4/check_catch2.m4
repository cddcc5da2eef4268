dnl Version 3 is a library, and version 2 one header.
AC_DEFUN([CHECK_CATCH2], [
  RINGSIDE_DEPENDENCY([catch2], [CATCH2], [optional], [the C++ tests], [catch2 (libcatch2-dev for v3)], [
    RINGSIDE_PROBE_HEADER([catch2/catch_all.hpp], [
      CATCH2_LIBS=-lCatch2
      AC_DEFINE([HAVE_CATCH2_V3], [1], [Catch2 is version 3.])])
    AS_IF([test $ringside_found = no], [RINGSIDE_PROBE_HEADER([catch2/catch.hpp])])])
  AC_SUBST([CATCH2_LIBS])
])
