AC_DEFUN([CHECK_PROMETHEUS_CPP], [
  RINGSIDE_DEPENDENCY([prometheus-cpp], [PROMETHEUS_CPP], [required], [serving metrics], [prometheus-cpp-dev],
    [RINGSIDE_PROBE_HEADER([prometheus/text_serializer.h])])
])
