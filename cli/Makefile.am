noinst_LIBRARIES += libcli.a
nodist_libcli_a_SOURCES = batch/cli_commands.cc batch/cli_agent.cc batch/cli_fleet.cc batch/cli_probes.cc
cli_commands_BATCH = $$(ls %D%/*.cc | grep -v /main.cc) %D%/io/*.cc %D%/host/*.cc %D%/watch/*.cc \
  %D%/doctor/*.cc
cli_fleet_BATCH = %D%/fleet/*.cc
cli_probes_BATCH = %D%/probes/*.cc
cli_agent_BATCH = %D%/agent/*.cc
libcli_a_CPPFLAGS = $(libanalysis_a_CPPFLAGS) $(PROMETHEUS_CPP_CPPFLAGS) $(NCURSES_CPPFLAGS) \
  $(SQLITE_CPPFLAGS) $(LIBMICROHTTPD_CPPFLAGS) $(LIBCURL_CPPFLAGS) $(OPENSSL_CPPFLAGS) \
  -DRINGSIDE_LIBDIR='"$(libdir)"'

# Each BPF program is built in, as a list of bytes.
if HAVE_BPF_PROGRAMS
BUILT_SOURCES += %D%/probes/bpf/cores.inc %D%/probes/bpf/retransmits.inc
endif
cli/probes/bpf/%.inc: cli/probes/bpf/%.bpf.c cli/probes/bpf/tables.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(BPF_CC) $(BPF_CFLAGS) -Wall -fdebug-prefix-map=$(abs_builddir)=. -c $< -o $@.o && \
	  od -An -v -tu1 $@.o | sed 's/[0-9][0-9]*/&,/g' >$@ && rm $@.o

bin_PROGRAMS = ringside
ringside_SOURCES =
nodist_ringside_SOURCES = batch/cli_options.cc
cli_options_BATCH = %D%/main.cc %D%/options/*.cc
ringside_CPPFLAGS = $(AM_CPPFLAGS) $(CLI11_CPPFLAGS) $(SQLITE_CPPFLAGS)
ringside_LDFLAGS = $(ANALYSIS_LIBRARY_PATHS) $(PROMETHEUS_CPP_LDFLAGS) $(NCURSES_LDFLAGS) $(SQLITE_LDFLAGS) \
  $(ZSTD_LDFLAGS) $(LIBMICROHTTPD_LDFLAGS) $(LIBCURL_LDFLAGS) $(OPENSSL_LDFLAGS) $(LIBBPF_LDFLAGS) $(RUNTIME_LDFLAGS)
ringside_LDADD = libcli.a libhistory.a $(ANALYSIS_LIBS) -lprometheus-cpp-core -lncursesw -ltinfo -lsqlite3 -lzstd \
  -lmicrohttpd -lcurl -lcrypto $(LIBBPF_LIBS)

# Optimising CLI11 takes longer than building the plugin, and it runs once.
batch/%-cli_options.o: override CXXFLAGS += -O0 -fno-sanitize=all
AT_MOST_O1 := $(if $(filter -O2,$(CXXFLAGS)),-O1)
# The commands hand their heavy work to the libraries.
batch/%-cli_commands.o batch/%-cli_probes.o: override CXXFLAGS += $(AT_MOST_O1)
if SANITIZED
batch/libcli_a-%.o: override CXXFLAGS += -O0
# Relocating UBSan's data takes a third of each start.
ringside_LDFLAGS += -no-pie
endif
