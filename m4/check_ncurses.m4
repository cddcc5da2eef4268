AC_DEFUN([CHECK_NCURSES], [
  RINGSIDE_DEPENDENCY([ncurses], [NCURSES], [required], [the live view], [libncurses-dev],
    [RINGSIDE_PROBE_HEADER([curses.h])])
])
