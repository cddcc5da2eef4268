# One internal library, which the plugin, the command and the unit tests all link.
noinst_LTLIBRARIES += libringside-core.la
if UNITY
nodist_libringside_core_la_SOURCES = unity/core.cc
else
libringside_core_la_SOURCES = $(core_FILES)
endif
core_FILES = \
  %D%/base/clock.cc %D%/base/clock.h %D%/base/descriptor.h %D%/base/event_set.cc %D%/base/event_set.h \
  %D%/base/gpu.cc %D%/base/gpu.h %D%/base/hash.h %D%/base/local_socket.cc %D%/base/local_socket.h \
  %D%/base/log.cc %D%/base/log.h %D%/base/percentile.h \
  %D%/base/prefetch.h %D%/base/process.cc %D%/base/process.h \
  %D%/base/relaxed.h %D%/base/settings.cc %D%/base/settings.h %D%/base/text.cc %D%/base/text.h \
  %D%/base/thread.cc %D%/base/thread.h \
  %D%/model/bandwidth.cc %D%/model/bandwidth.h %D%/model/event.cc %D%/model/event.h \
  %D%/model/fabric_call.h %D%/model/names.cc \
  %D%/model/names.h %D%/model/sample.h \
  %D%/capture/capture.cc %D%/capture/capture.h %D%/capture/current.cc %D%/capture/current.h \
  %D%/capture/drain.h %D%/capture/handle.h %D%/capture/index_pool.h %D%/capture/op_slot.h \
  %D%/capture/record.h %D%/capture/recorder.cc %D%/capture/recorder.h %D%/capture/ring.h \
  %D%/capture/steps.h \
  %D%/nccl/abi.h %D%/nccl/abi_offsets.h %D%/nccl/adapters.h %D%/nccl/callbacks.h %D%/nccl/mask.cc \
  %D%/nccl/mask.h %D%/nccl/states.cc %D%/nccl/states.h \
  %D%/join/annotations.cc %D%/join/annotations.h %D%/join/communicators.cc %D%/join/communicators.h \
  %D%/join/context.h %D%/join/details.cc %D%/join/details.h %D%/join/fabric_posts.cc \
  %D%/join/fabric_posts.h %D%/join/gpu_clock.cc %D%/join/gpu_clock.h \
  %D%/join/joiner.cc %D%/join/joiner.h %D%/join/kernels.cc %D%/join/kernels.h %D%/join/p2p_groups.cc \
  %D%/join/p2p_groups.h %D%/join/task.cc %D%/join/task.h %D%/join/tasks.cc %D%/join/tasks.h \
  %D%/join/transfers.cc %D%/join/transfers.h \
  %D%/map/handover.cc %D%/map/handover.h %D%/map/libbpf.cc %D%/map/libbpf.h %D%/map/map_fields.h \
  %D%/map/mapping.h %D%/map/reader.cc %D%/map/reader.h %D%/map/store.cc %D%/map/store.h %D%/map/writer.cc \
  %D%/map/writer.h \
  %D%/sample/mirror.cc %D%/sample/mirror.h %D%/sample/sampler.cc %D%/sample/sampler.h \
  %D%/trace/chrome_writer.cc %D%/trace/chrome_writer.h %D%/trace/file.cc %D%/trace/file.h \
  %D%/trace/format.h %D%/trace/in_flight.h %D%/trace/json_cursor.h %D%/trace/metadata.cc \
  %D%/trace/metadata.h %D%/trace/output.cc %D%/trace/output.h %D%/trace/slice_text.cc \
  %D%/trace/slice_text.h %D%/trace/tracks.cc %D%/trace/tracks.h %D%/trace/write_behind.cc \
  %D%/trace/write_behind.h \
  %D%/cupti/overlay.cc %D%/cupti/overlay.h %D%/cupti/session.cc %D%/cupti/session.h \
  %D%/cupti/subscription.cc %D%/cupti/subscription.h %D%/fabric/ties.cc %D%/fabric/ties.h \
  %D%/collect/collector.cc %D%/collect/collector.h %D%/collect/history.h %D%/collect/tracing.cc \
  %D%/collect/tracing.h %D%/collect/watchdog.cc %D%/collect/watchdog.h \
  %D%/control/protocol.cc %D%/control/protocol.h %D%/control/server.cc %D%/control/server.h
if HAVE_NVTX
core_FILES += %D%/nvtx/domain.cc %D%/nvtx/domain.h %D%/nvtx/ranges.cc %D%/nvtx/ranges.h
endif
if HAVE_LIBFABRIC
core_FILES += %D%/fabric/completions.cc %D%/fabric/objects.h %D%/fabric/patch.h %D%/fabric/posts.cc \
  %D%/fabric/provider.cc %D%/fabric/provider.h
endif

lib_LTLIBRARIES = libnccl-profiler-ringside.la
libnccl_profiler_ringside_la_SOURCES = \
  %D%/runtime/api.cc %D%/runtime/observed.h %D%/runtime/profiler.cc \
  %D%/runtime/remote.cc %D%/runtime/remote.h \
  %D%/runtime/runtime.cc %D%/runtime/runtime.h %D%/runtime/worker.cc %D%/runtime/worker.h
libnccl_profiler_ringside_la_LIBADD = libringside-core.la
# nodelete: NCCL closes the plugin with its last communicator, while our threads live on.
# now: lazy binding would run the dynamic loader inside a callback.
libnccl_profiler_ringside_la_LDFLAGS = -avoid-version -Wl,-z,nodelete -Wl,-z,now \
  -Wl,--version-script=$(srcdir)/%D%/exports.map
EXTRA_libnccl_profiler_ringside_la_DEPENDENCIES = %D%/exports.map
EXTRA_DIST += %D%/exports.map

fabricdir = $(libdir)/libfabric
if HAVE_LIBFABRIC
fabric_LTLIBRARIES = libringside-fi.la
endif
libringside_fi_la_SOURCES = %D%/fabric/shim.cc
# It finds the plugin beside itself in a build, and one folder up in an install. libtool is not told of
# that link, or it would put the prefix into the file.
libringside_fi_la_LDFLAGS = -module -avoid-version -Wl,-L.libs,-lnccl-profiler-ringside \
  -Wl,--enable-new-dtags '-Wl,-rpath,$$ORIGIN/..:$$ORIGIN'
EXTRA_libringside_fi_la_DEPENDENCIES = libnccl-profiler-ringside.la
