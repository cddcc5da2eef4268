noinst_LIBRARIES += libanalysis.a
# The detectors are edited most, so each is compiled alone.
libanalysis_a_SOURCES = \
  %D%/detect/absences.cc %D%/detect/astray.cc %D%/detect/episodes.cc \
  %D%/detect/hang.cc %D%/detect/hidden_ranks.cc %D%/detect/imbalance.cc \
  %D%/detect/late_caller.cc %D%/detect/late_rank.cc %D%/detect/lateness_doubts.cc \
  %D%/detect/like_links.cc %D%/detect/mismatch.cc %D%/detect/moving_straggler.cc \
  %D%/detect/own_time.cc %D%/detect/sampling_error.cc %D%/detect/silence.cc \
  %D%/detect/slow_link.cc %D%/detect/slow_places.cc %D%/detect/slowdown.cc \
  %D%/detect/stall.cc %D%/detect/stalled_nodes.cc %D%/detect/starved_rank.cc \
  %D%/detect/step_noise.cc \
  %D%/detect/stopped_links.cc %D%/detect/stops.cc \
  %D%/detect/stragglers.cc %D%/detect/stuck_ops.cc %D%/detect/verdict.cc \
  %D%/detect/wait_graph.cc
nodist_libanalysis_a_SOURCES = batch/analysis_job.cc batch/analysis_outputs.cc batch/analysis_read.cc
analysis_read_BATCH = %D%/read/*.cc %D%/merge/*.cc
analysis_job_BATCH = %D%/job/*.cc %D%/explain/*.cc %D%/report/*.cc
analysis_outputs_BATCH = %D%/text/*.cc %D%/render/*.cc
libanalysis_a_CPPFLAGS = $(AM_CPPFLAGS) $(FMT_CPPFLAGS) $(SIMDJSON_CPPFLAGS) $(ZLIB_CPPFLAGS) $(LIBARCHIVE_CPPFLAGS)
if SANITIZED
analysis/detect/%.o batch/libanalysis_a-%.o: override CXXFLAGS += -O0
endif

# For what links it.
ANALYSIS_LIBRARY_PATHS = $(FMT_LDFLAGS) $(SIMDJSON_LDFLAGS) $(ZLIB_LDFLAGS) $(LIBARCHIVE_LDFLAGS)
ANALYSIS_LIBS = libanalysis.a libcommon.la -lfmt -lsimdjson -lz -larchive

# The report's page is built in, as a string literal.
BUILT_SOURCES = %D%/render/page.inc
CLEANFILES = $(BUILT_SOURCES)
%D%/render/page.inc: %D%/render/page.html
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { printf 'R"page('; cat $<; echo ')page"'; } >$@
