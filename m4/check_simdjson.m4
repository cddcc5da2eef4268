AC_DEFUN([CHECK_SIMDJSON], [
  RINGSIDE_DEPENDENCY([simdjson], [SIMDJSON], [required], [reading traces], [libsimdjson-dev],
    [RINGSIDE_PROBE_HEADER([simdjson.h])])
])
