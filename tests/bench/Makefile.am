# Built by `make bench` and `make check` only.
BASELINES = test-bin/floor.la test-bin/locked-queue.la
if !SANITIZED
check_PROGRAMS += test-bin/bench
check_LTLIBRARIES += $(BASELINES)
endif

test_bin_bench_SOURCES = %D%/abi.h %D%/bench.cc %D%/latency.h %D%/options.cc %D%/options.h %D%/player.h
test_bin_bench_CPPFLAGS = $(AM_CPPFLAGS) $(CLI11_CPPFLAGS)
tests/bench/%-options.o: override CXXFLAGS += -O0 -g1

# An rpath makes libtool build a shared object, though none is installed.
test_bin_floor_la_SOURCES = %D%/baseline.h %D%/floor.cc
test_bin_floor_la_LDFLAGS = -module -avoid-version -rpath /nowhere
test_bin_locked_queue_la_SOURCES = %D%/locked_queue.cc
test_bin_locked_queue_la_LDFLAGS = $(test_bin_floor_la_LDFLAGS)

# make bench PEERS="path/to/other-plugin.so" BENCH_FLAGS=--costs-only
bench: all test-bin/bench $(BASELINES)
	python3 $(srcdir)/%D%/report.py --build . $(BENCH_FLAGS) $(PEERS)
bench-analyze: all
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/analyze.py --build . $(BENCH_FLAGS)
bench-agent: all test-bin/bench
	python3 -B $(srcdir)/%D%/agent.py --build . $(BENCH_FLAGS)
.PHONY: bench bench-analyze bench-agent
