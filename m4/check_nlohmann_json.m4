AC_DEFUN([CHECK_NLOHMANN_JSON], [
  RINGSIDE_DEPENDENCY([nlohmann-json], [NLOHMANN_JSON], [required], [JSON], [nlohmann-json3-dev],
    [RINGSIDE_PROBE_HEADER([nlohmann/json.hpp])])
])
