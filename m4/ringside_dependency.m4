dnl RINGSIDE_DEPENDENCY(name, VARIABLE, required|optional, purpose, package, probe)
dnl
dnl Adds --with-NAME[=PREFIX]. `probe` runs with PREFIX's headers on the path and sets ringside_found=yes.
dnl Sets VARIABLE_CPPFLAGS, VARIABLE_LDFLAGS, have_VARIABLE, and HAVE_VARIABLE for C++ and automake.
AC_DEFUN([RINGSIDE_DEPENDENCY], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=PREFIX@:>@], [$4 ($3)])],
    [ringside_wanted=$withval
     RINGSIDE_DISTCHECK_FLAGS="$RINGSIDE_DISTCHECK_FLAGS --with-$1=$withval"],
    [ringside_wanted=m4_if([$3], [required], [yes], [if-found])])
  ringside_found=no
  AS_CASE([$ringside_wanted], [yes|no|if-found], [],
    [$2_CPPFLAGS="-isystem $ringside_wanted/include"
     $2_LDFLAGS="-L$ringside_wanted/lib"
     AS_IF([test ! -d "$ringside_wanted/include"],
       [AC_MSG_ERROR([--with-$1: $ringside_wanted has no include folder. The package is $5.])])])

  AS_IF([test "$ringside_wanted" != no], [
    ringside_saved_CPPFLAGS=$CPPFLAGS
    CPPFLAGS="$$2_CPPFLAGS $CPPFLAGS"
    $6
    CPPFLAGS=$ringside_saved_CPPFLAGS])

  AS_IF([test $ringside_found = yes], [AC_DEFINE([HAVE_$2], [1], [Built with $1.])],
    [test "$3" = required || { test "$ringside_wanted" != no && test "$ringside_wanted" != if-found; }],
    [AC_MSG_ERROR([$1 is needed and was not found. Install $5, or give --with-$1=PREFIX.])])
  have_$2=$ringside_found
  m4_if([$3], [optional], [RINGSIDE_LIST([$ringside_found], [$1, for $4], [$5])])
  AM_CONDITIONAL([HAVE_$2], [test $ringside_found = yes])
  AC_SUBST([$2_CPPFLAGS])
  AC_SUBST([$2_LDFLAGS])
  AC_SUBST([RINGSIDE_DISTCHECK_FLAGS])
])

dnl RINGSIDE_PROBE_HEADER(header, [action]): only preprocesses, as these headers are slow to compile.
AC_DEFUN([RINGSIDE_PROBE_HEADER], [
  AC_MSG_CHECKING([for $1])
  AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <$1>]])],
    [AC_MSG_RESULT([yes]); ringside_found=yes; $2], [AC_MSG_RESULT([no])])
])

dnl RINGSIDE_LIST(yes|no, what, package) adds a line to the list that configure ends with.
AC_DEFUN([RINGSIDE_LIST], [
  AS_IF([test $1 = yes], [ringside_line="  in:  $2"], [ringside_line="  out: $2. It needs $3"])
  ringside_list="$ringside_list
$ringside_line"
])
