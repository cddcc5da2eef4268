bin_PROGRAMS = ringside
ringside_SOURCES = %D%/main.cc
nodist_ringside_SOURCES = batch/cli_analyze.cc batch/cli_files.cc batch/cli_host.cc
cli_analyze_BATCH = %D%/analyze/*.cc
cli_files_BATCH = %D%/read/*.cc %D%/job/*.cc %D%/merge/*.cc
cli_host_BATCH = %D%/host/*.cc %D%/agent/*.cc %D%/[!m]*.cc %D%/maps.cc
if SANITIZED
batch/ringside-%.o: override CXXFLAGS += -O0
endif
ringside_CPPFLAGS = $(AM_CPPFLAGS) $(CLI11_CPPFLAGS) $(SIMDJSON_CPPFLAGS) $(ZLIB_CPPFLAGS) \
  $(PROMETHEUS_CPP_CPPFLAGS) $(NCURSES_CPPFLAGS) -DRINGSIDE_LIBDIR='"$(libdir)"'
ringside_LDFLAGS = $(SIMDJSON_LDFLAGS) $(ZLIB_LDFLAGS) $(PROMETHEUS_CPP_LDFLAGS) $(NCURSES_LDFLAGS)
ringside_LDADD = libplugin.la libcommon.la -lsimdjson -lz -lprometheus-cpp-pull -lprometheus-cpp-core -lncursesw -ltinfo

# The report's page is built in, as a string literal.
BUILT_SOURCES = %D%/analyze/page.inc
CLEANFILES = $(BUILT_SOURCES)
%D%/analyze/page.inc: %D%/analyze/page.html
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { printf 'R"page('; cat $<; echo ')page"'; } >$@

# Optimising CLI11 takes longer than building the plugin, and it runs once.
cli/%-main.o: override CXXFLAGS += -O0 -g1 -fno-sanitize=all
