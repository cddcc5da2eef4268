# All but the exported symbols, so that the unit tests can link it too.
noinst_LTLIBRARIES += libplugin.la
nodist_libplugin_la_SOURCES = batch/plugin_events.cc batch/plugin_outputs.cc
plugin_events_BATCH = %D%/base/*.cc %D%/capture/*.cc %D%/nccl/*.cc %D%/join/*.cc %D%/fabric/ties.cc
plugin_outputs_BATCH = %D%/map/*.cc %D%/probes/*.cc %D%/sample/*.cc %D%/trace/*.cc %D%/cupti/*.cc \
  %D%/collect/*.cc %D%/control/*.cc
if HAVE_NVTX
plugin_events_BATCH += %D%/nvtx/*.cc
endif
if HAVE_LIBFABRIC
plugin_events_BATCH += %D%/fabric/completions.cc %D%/fabric/posts.cc %D%/fabric/provider.cc
endif

lib_LTLIBRARIES = libnccl-profiler-ringside.la
# The callbacks have a file to themselves, so that no other code changes how they are inlined.
libnccl_profiler_ringside_la_SOURCES = %D%/runtime/profiler.cc
nodist_libnccl_profiler_ringside_la_SOURCES = batch/plugin_runtime.cc
plugin_runtime_BATCH = %D%/runtime/api.cc %D%/runtime/remote.cc %D%/runtime/runtime.cc %D%/runtime/worker.cc
libnccl_profiler_ringside_la_LIBADD = libplugin.la libcommon.la
# nodelete: NCCL closes the plugin with its last communicator, while our threads live on.
# now: lazy binding would run the dynamic loader inside a callback.
libnccl_profiler_ringside_la_LDFLAGS = -avoid-version -Wl,-z,nodelete -Wl,-z,now \
  -Wl,--version-script=$(srcdir)/%D%/exports.map
EXTRA_libnccl_profiler_ringside_la_DEPENDENCIES = %D%/exports.map

fabricdir = $(libdir)/libfabric
if HAVE_LIBFABRIC
fabric_LTLIBRARIES = libringside-fi.la
endif
libringside_fi_la_SOURCES = %D%/fabric/shim.cc
# It finds the plugin beside itself in a build, and one folder up in an install. libtool is not told of
# that link, or it would put the prefix into the file.
libringside_fi_la_LDFLAGS = $(RUNTIME_LDFLAGS) -module -avoid-version -Wl,-L.libs,-lnccl-profiler-ringside \
  -Wl,--enable-new-dtags '-Wl,-rpath,$$ORIGIN/..:$$ORIGIN'
EXTRA_libringside_fi_la_DEPENDENCIES = libnccl-profiler-ringside.la
