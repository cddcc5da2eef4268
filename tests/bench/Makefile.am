# Built by `make bench` and `make check` only.
BASELINES = test-bin/floor.la test-bin/locked-queue.la test-bin/empty.la test-bin/stopwatch.la
if !SANITIZED
check_PROGRAMS += test-bin/bench
check_LTLIBRARIES += $(BASELINES)
if HAVE_LIBFABRIC
FABRIC_BENCH = test-bin/fabric-bench
check_PROGRAMS += test-bin/fabric-bench
endif
endif
test_bin_fabric_bench_SOURCES = %D%/fabric.cc

test_bin_bench_SOURCES = %D%/abi.h %D%/bench.cc %D%/latency.h %D%/options.cc %D%/options.h %D%/player.h
test_bin_bench_CPPFLAGS = $(AM_CPPFLAGS) $(CLI11_CPPFLAGS)
tests/bench/%-options.o: override CXXFLAGS += -O0 -g1

# Only `make bench` builds it.
EXTRA_PROGRAMS = test-bin/training-bench
test_bin_training_bench_SOURCES = %D%/training.cc
test_bin_training_bench_LDADD = libtest-driver.la

test_bin_floor_la_SOURCES = %D%/baseline.h %D%/floor.cc
test_bin_floor_la_LDFLAGS = $(TEST_MODULE)
test_bin_locked_queue_la_SOURCES = %D%/locked_queue.cc
test_bin_locked_queue_la_LDFLAGS = $(TEST_MODULE)
test_bin_empty_la_SOURCES = %D%/empty.cc
test_bin_empty_la_LDFLAGS = $(TEST_MODULE)
test_bin_stopwatch_la_SOURCES = %D%/stopwatch.cc
test_bin_stopwatch_la_LDFLAGS = $(TEST_MODULE)

# make bench PEERS="path/to/other-plugin.so" BENCH_FLAGS=--costs-only
bench: all test-bin/bench test-bin/training-bench test-bin/job $(BASELINES) $(FABRIC_BENCH)
	python3 $(srcdir)/%D%/report.py --build . $(BENCH_FLAGS) $(PEERS)
bench-analyze: all
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/analyze.py --build . $(BENCH_FLAGS)
bench-agent: all test-bin/bench
	python3 -B $(srcdir)/%D%/agent.py --build . $(BENCH_FLAGS)
bench-why: all
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/why.py --build . $(BENCH_FLAGS)
bench-week: all test-bin/long-job
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/week.py --build . $(BENCH_FLAGS)
bench-fleet: all
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/ledger.py --build . $(BENCH_FLAGS)
bench-probes: all test-bin/bench
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/probes.py --build . $(BENCH_FLAGS)
bench-nccl: all
	PYTHONPATH=$(srcdir)/tests/accuracy python3 -B $(srcdir)/%D%/nccl_events.py --build .
.PHONY: bench bench-nccl bench-analyze bench-agent bench-why bench-week bench-fleet bench-probes
