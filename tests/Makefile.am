check_LTLIBRARIES += libtest-driver.la
libtest_driver_la_SOURCES = %D%/driver/comm.cc %D%/driver/comm.h %D%/driver/descriptors.cc \
  %D%/driver/descriptors.h %D%/driver/every_event.h %D%/driver/loaded_plugin.cc %D%/driver/loaded_plugin.h

check_PROGRAMS += test-bin/job test-bin/replay
test_bin_job_SOURCES = %D%/driver/job.cc
test_bin_job_LDADD = libtest-driver.la
test_bin_job_LDFLAGS = -export-dynamic
test_bin_replay_SOURCES = %D%/driver/replay.cc
test_bin_replay_LDADD = libtest-driver.la

if !THREAD_SANITIZED
check_PROGRAMS += test-bin/long-job
endif
test_bin_long_job_SOURCES = %D%/driver/long_job.cc
test_bin_long_job_CPPFLAGS = $(libhistory_a_CPPFLAGS)
test_bin_long_job_LDFLAGS = $(ANALYSIS_LIBRARY_PATHS) $(SQLITE_LDFLAGS) $(ZSTD_LDFLAGS)
test_bin_long_job_LDADD = libplugin.la libhistory.a $(ANALYSIS_LIBS) -lsqlite3 -lzstd

if HAVE_CATCH2
check_LIBRARIES = libcatch-main.a
check_PROGRAMS += test-bin/catch-tests
# They have one thread.
if !THREAD_SANITIZED
check_PROGRAMS += test-bin/analysis-tests
endif
endif
CATCH_INCLUDES = $(libanalysis_a_CPPFLAGS) $(CATCH2_CPPFLAGS)
libcatch_main_a_SOURCES = %D%/catch/main.cc
libcatch_main_a_CPPFLAGS = $(CATCH_INCLUDES)

nodist_test_bin_catch_tests_SOURCES = batch/tests_abi.cc batch/tests_unit.cc
test_bin_catch_tests_SOURCES = %D%/catch/trace_reader.cc
tests_abi_BATCH = %D%/abi/*.cc %D%/catch/job.cc %D%/catch/scratch.cc
tests_unit_BATCH = %D%/unit/*.cc
test_bin_catch_tests_CPPFLAGS = $(CATCH_INCLUDES) $(NCCL_CPPFLAGS) -I$(srcdir)/%D%/rig/cuda-headers
test_bin_catch_tests_LDFLAGS = $(CATCH2_LDFLAGS) $(ANALYSIS_LIBRARY_PATHS)
test_bin_catch_tests_LDADD = libcatch-main.a libtest-driver.la libplugin.la $(ANALYSIS_LIBS) $(CATCH2_LIBS)

nodist_test_bin_analysis_tests_SOURCES = batch/tests_analysis.cc
tests_analysis_BATCH = %D%/analysis/*.cc
test_bin_analysis_tests_CPPFLAGS = $(CATCH_INCLUDES)
test_bin_analysis_tests_LDFLAGS = $(CATCH2_LDFLAGS) $(ANALYSIS_LIBRARY_PATHS)
test_bin_analysis_tests_LDADD = libcatch-main.a $(ANALYSIS_LIBS) $(CATCH2_LIBS)

# Optimising Catch2's macros takes far longer than running them.
tests/catch/%-main.o tests/driver/repl%.o batch/test_bin_%.o: override CXXFLAGS += -O0 -g1
# ThreadSanitizer stays on, as the linker may take this file's copy of shared_ptr for all.
tests/catch/%-main.o: override CXXFLAGS += -fno-sanitize=address,undefined

# An rpath makes libtool build a shared object, though none is installed.
TEST_MODULE = -module -avoid-version -rpath /nowhere

if HAVE_LIBFABRIC
check_PROGRAMS += test-bin/fabric-user
check_LTLIBRARIES += test-bin/libnccl-net-fabric.la
endif
test_bin_fabric_user_SOURCES = %D%/fabric/loopback.h %D%/fabric/user.cc
test_bin_fabric_user_LDFLAGS = $(LIBFABRIC_LDFLAGS)
test_bin_fabric_user_LDADD = -lfabric
test_bin_libnccl_net_fabric_la_SOURCES = %D%/fabric/loopback.h %D%/fabric/net_plugin.cc
test_bin_libnccl_net_fabric_la_LDFLAGS = $(TEST_MODULE) $(LIBFABRIC_LDFLAGS)
test_bin_libnccl_net_fabric_la_LIBADD = -lfabric

if HAVE_NVTX
check_LTLIBRARIES += test-bin/nvtx-tool.la
endif
test_bin_nvtx_tool_la_SOURCES = %D%/gpu_tools/nvtx_tool.cc
test_bin_nvtx_tool_la_LDFLAGS = $(TEST_MODULE)

if HAVE_CUPTI
check_LTLIBRARIES += test-bin/cupti-stand-in.la
endif
test_bin_cupti_stand_in_la_SOURCES = %D%/gpu_tools/cupti_stand_in.cc
test_bin_cupti_stand_in_la_LDFLAGS = $(TEST_MODULE)

include tests/bench/Makefile.am

test-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_LTLIBRARIES)

RUN_PYTEST = RINGSIDE_BUILD="$(abs_builddir)" RINGSIDE_SANITIZER="$(SANITIZER)" CC="$(CC)" CXX="$(CXX)" \
  PYTHONDONTWRITEBYTECODE=1 $(PYTEST) -p no:cacheprovider $(srcdir)/%D%/system

# pytest runs everything, the Catch2 tests included:  make check PYTEST_FLAGS="-k hang"
check-local: all $(check_PROGRAMS) $(check_LTLIBRARIES)
	$(RUN_PYTEST) $(PYTEST_FLAGS)

check-quick: test-programs
	$(RUN_PYTEST) -m "not downloads and not slow" $(PYTEST_FLAGS)

# PyTorch's CUDA build takes 9 GB, so `make check` leaves these out.
check-torch: all
	$(RUN_PYTEST) --torch $(PYTEST_FLAGS)

# Builds no more than it needs:  make check-analysis CATCH_FLAGS="[hang]"
check-analysis: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) test-bin/analysis-tests
	test-bin/analysis-tests $(CATCH_FLAGS:%="%")

demo: all
	$(srcdir)/scripts/demo "$(abs_builddir)"
.PHONY: check-analysis check-quick check-torch demo test-programs

clean-local:
	rm -rf rig demo batch portable $(distdir)-linux-*.tar.gz $(distdir)-*.whl
