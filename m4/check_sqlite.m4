AC_DEFUN([CHECK_SQLITE], [
  RINGSIDE_DEPENDENCY([sqlite], [SQLITE], [required], [the agent's history], [libsqlite3-dev],
    [RINGSIDE_PROBE_HEADER([sqlite3.h])])
])
