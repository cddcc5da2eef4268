noinst_LTLIBRARIES += libcommon.la
nodist_libcommon_la_SOURCES = batch/common.cc
common_BATCH = %D%/*/*.cc
