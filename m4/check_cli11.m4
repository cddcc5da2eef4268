AC_DEFUN([CHECK_CLI11], [
  RINGSIDE_DEPENDENCY([cli11], [CLI11], [required], [the command line], [libcli11-dev],
    [RINGSIDE_PROBE_HEADER([CLI/CLI.hpp])])
])
