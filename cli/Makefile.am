bin_PROGRAMS = ringside
ringside_SOURCES = \
  %D%/commands.h %D%/main.cc %D%/maps.cc %D%/maps.h %D%/output.cc %D%/output.h %D%/recover.cc %D%/run.cc \
  %D%/samples.cc %D%/settings.cc %D%/status.cc
ringside_CPPFLAGS = $(AM_CPPFLAGS) $(CLI11_CPPFLAGS) -DRINGSIDE_LIBDIR='"$(libdir)"'
ringside_LDADD = libringside-core.la
# Optimising CLI11 takes longer than building the plugin, and it runs once.
cli/%-main.o: override CXXFLAGS += -O0 -g1
