noinst_LIBRARIES += libanalysis.a
libanalysis_a_SOURCES =
nodist_libanalysis_a_SOURCES = batch/analysis_read.cc batch/analysis_job.cc batch/analysis_detect.cc \
  batch/analysis_graph.cc batch/analysis_outputs.cc
analysis_read_BATCH = %D%/read/*.cc %D%/merge/*.cc
analysis_job_BATCH = %D%/job/*.cc %D%/explain/*.cc %D%/report/*.cc
analysis_detect_BATCH = %D%/detect/*.cc %D%/pace/*.cc
analysis_graph_BATCH = %D%/observe/*.cc %D%/graph/*.cc %D%/replay/*.cc %D%/ledger/*.cc
analysis_outputs_BATCH = %D%/text/*.cc %D%/render/*.cc
libanalysis_a_CPPFLAGS = $(AM_CPPFLAGS) $(FMT_CPPFLAGS) $(SIMDJSON_CPPFLAGS) $(ZLIB_CPPFLAGS) $(LIBARCHIVE_CPPFLAGS)
if SANITIZED
batch/libanalysis_a-%.o: override CXXFLAGS += -O0
endif

# For what links it.
ANALYSIS_LIBRARY_PATHS = $(FMT_LDFLAGS) $(SIMDJSON_LDFLAGS) $(ZLIB_LDFLAGS) $(LIBARCHIVE_LDFLAGS)
ANALYSIS_LIBS = libanalysis.a libcommon.la -lfmt -lsimdjson -lz -larchive

# The pages are built in, as string literals.
BUILT_SOURCES = %D%/render/page.inc %D%/render/fleet.inc
CLEANFILES = $(BUILT_SOURCES)
analysis/render/%.inc: analysis/render/%.html
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { printf 'R"page('; cat $<; echo ')page"'; } >$@
