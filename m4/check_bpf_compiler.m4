dnl The agent's BPF programs are built in, so that hosts need no compiler. It must follow CHECK_LIBBPF.
AC_DEFUN([CHECK_BPF_COMPILER], [
  AC_ARG_VAR([BPF_CC], [a clang, for the agent's BPF programs; false for none])
  AC_ARG_VAR([LIBBPF_LIBS], [how to link libbpf; by default -lbpf])
  AC_CHECK_PROGS([BPF_CC], [clang clang-14], [false])
  BPF_CFLAGS="-target bpf -O2 -g $LIBBPF_CPPFLAGS -idirafter /usr/include/$($CC -print-multiarch 2>/dev/null)"
  AC_SUBST([BPF_CFLAGS])
  AC_MSG_CHECKING([whether BPF programs can be built])
  have_BPF_PROGRAMS=no
  AS_IF([test $have_LIBBPF = yes && $BPF_CC $BPF_CFLAGS -fsyntax-only -include linux/bpf.h \
           -include bpf/bpf_helpers.h -x c /dev/null 2>&AS_MESSAGE_LOG_FD],
    [have_BPF_PROGRAMS=yes
     : "${LIBBPF_LIBS=-lbpf}"
     AC_DEFINE([HAVE_BPF_PROGRAMS], [1], [Built with the agent's BPF programs.])])
  AC_MSG_RESULT([$have_BPF_PROGRAMS])
  RINGSIDE_LIST([$have_BPF_PROGRAMS], [the agent's BPF programs], [libbpf and clang])
  AM_CONDITIONAL([HAVE_BPF_PROGRAMS], [test $have_BPF_PROGRAMS = yes])
])
