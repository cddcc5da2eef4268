bin_PROGRAMS = ringside
ringside_SOURCES = %D%/main.cc
if UNITY
nodist_ringside_SOURCES = unity/cli.cc
else
ringside_SOURCES += $(cli_FILES)
endif
if SANITIZED
unity/%-cli.o: override CXXFLAGS += -O0
endif
cli_FILES = \
  %D%/commands.h %D%/maps.cc %D%/maps.h %D%/output.cc %D%/output.h %D%/output_file.cc %D%/output_file.h \
  %D%/phrases.cc %D%/phrases.h %D%/recover.cc %D%/run.cc %D%/samples.cc %D%/settings.cc %D%/status.cc \
  %D%/values.cc %D%/values.h \
  %D%/read/capture.cc %D%/read/capture.h %D%/read/inputs.cc %D%/read/inputs.h %D%/read/json_file.cc \
  %D%/read/json_file.h %D%/read/map_reader.cc %D%/read/member_builder.cc %D%/read/member_builder.h \
  %D%/read/parallel.cc %D%/read/parallel.h %D%/read/periods.cc %D%/read/periods.h \
  %D%/read/rail.h %D%/read/readers.h %D%/read/sample_reader.cc \
  %D%/read/sample_reader.h %D%/read/sampled_members.cc %D%/read/sampled_members.h %D%/read/slice.cc \
  %D%/read/slice.h %D%/read/trace_reader.cc \
  %D%/job/assemble.cc %D%/job/clocks.cc %D%/job/clocks.h %D%/job/job.cc %D%/job/job.h %D%/job/links.cc \
  %D%/job/links.h \
  %D%/analyze/analyze.cc %D%/analyze/baseline.cc %D%/analyze/findings.cc %D%/analyze/findings.h \
  %D%/analyze/hang.cc %D%/analyze/late_rank.cc %D%/analyze/lateness.cc %D%/analyze/lateness.h \
  %D%/analyze/mismatch.cc %D%/analyze/rails.cc %D%/analyze/rails.h \
  %D%/analyze/report.cc %D%/analyze/report.h %D%/analyze/slow_link.cc \
  %D%/analyze/stalls.cc %D%/analyze/stalls.h %D%/analyze/steps.cc %D%/analyze/steps.h \
  %D%/analyze/sampling_error.cc %D%/analyze/sampling_error.h \
  %D%/analyze/stragglers.cc %D%/analyze/stragglers.h \
  %D%/analyze/tables.cc %D%/analyze/tables.h %D%/analyze/text.cc \
  %D%/merge/arrows.cc %D%/merge/arrows.h %D%/merge/copier.cc %D%/merge/copier.h %D%/merge/layout.cc \
  %D%/merge/layout.h %D%/merge/merge.cc \
  %D%/host/activity.cc %D%/host/activity.h %D%/host/doctor.cc %D%/host/loading.cc %D%/host/loading.h \
  %D%/host/places.cc %D%/host/places.h %D%/host/screen.cc %D%/host/screen.h %D%/host/targets.cc \
  %D%/host/targets.h %D%/host/top.cc %D%/host/trigger.cc %D%/host/watch.cc %D%/host/watch.h \
  %D%/agent/agent.cc %D%/agent/estimates.cc %D%/agent/estimates.h %D%/agent/families.cc \
  %D%/agent/families.h %D%/agent/grants.cc %D%/agent/grants.h %D%/agent/inspector.cc %D%/agent/inspector.h \
  %D%/agent/metrics.cc %D%/agent/metrics.h %D%/agent/process_metrics.cc %D%/agent/process_metrics.h \
  %D%/agent/sample_log.cc %D%/agent/sample_log.h %D%/agent/series_table.h
ringside_CPPFLAGS = $(AM_CPPFLAGS) $(CLI11_CPPFLAGS) $(SIMDJSON_CPPFLAGS) $(ZLIB_CPPFLAGS) \
  $(PROMETHEUS_CPP_CPPFLAGS) $(NCURSES_CPPFLAGS) -DRINGSIDE_LIBDIR='"$(libdir)"'
ringside_LDFLAGS = $(SIMDJSON_LDFLAGS) $(ZLIB_LDFLAGS) $(PROMETHEUS_CPP_LDFLAGS) $(NCURSES_LDFLAGS)
ringside_LDADD = libringside-core.la -lsimdjson -lz -lprometheus-cpp-pull -lprometheus-cpp-core -lncursesw -ltinfo

# The report's page is built in, as a string literal.
BUILT_SOURCES = %D%/analyze/page.inc
CLEANFILES = $(BUILT_SOURCES)
EXTRA_DIST += %D%/analyze/page.html
%D%/analyze/page.inc: %D%/analyze/page.html
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { printf 'R"page('; cat $<; echo ')page"'; } >$@

# Optimising CLI11 takes longer than building the plugin, and it runs once.
cli/%-main.o: override CXXFLAGS += -O0 -g1 -fno-sanitize=all
