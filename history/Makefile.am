noinst_LIBRARIES += libhistory.a
libhistory_a_SOURCES =
nodist_libhistory_a_SOURCES = batch/history.cc
history_BATCH = %D%/*.cc
libhistory_a_CPPFLAGS = $(libanalysis_a_CPPFLAGS) $(SQLITE_CPPFLAGS) $(ZSTD_CPPFLAGS)
if SANITIZED
batch/libhistory_a-%.o: override CXXFLAGS += -O0
endif
