# Builds out of tree:  make -C <this folder> O=/tmp/somewhere
# `run` does this itself. It needs a C++20 compiler and CLI11: no CUDA toolkit, no NCCL headers.
ifndef O
$(error set O to a build directory, for example: make O=/tmp/rig)
endif

CXXFLAGS ?= -O2
FLAGS := -std=c++20 -Wall -Wextra -fPIC -pthread -MMD -MP $(CPPFLAGS) $(CXXFLAGS)

objects = $(patsubst %.cc,$(O)/obj/%.o,$(wildcard $(1)/*.cc))
GPU := $(call objects,gpu)
WORKLOAD := $(call objects,workload)
RECORDER := $(call objects,recorder)

# NCCL and plugins dlopen these names; all of them are the one stand-in library.
ALIASES := $(addprefix $(O)/,libcuda.so libcuda.so.1 libnvidia-ml.so.1)

all: $(O)/workload $(O)/librecorder.so $(ALIASES)

$(O)/libcpugpu.so: $(GPU)
	$(CXX) $(FLAGS) -shared -Wl,-soname,libcpugpu.so $^ -ldl -o $@

$(ALIASES): | $(O)/libcpugpu.so
	ln -sf libcpugpu.so $@

$(O)/workload: $(WORKLOAD) $(O)/libcpugpu.so
	$(CXX) $(FLAGS) $(WORKLOAD) -rdynamic -L$(O) -lcpugpu -Wl,-rpath,'$$ORIGIN' -ldl -o $@

# Hidden visibility keeps unique symbols out, which would stop dlclose from unloading it.
$(RECORDER): FLAGS += -fvisibility=hidden
$(O)/librecorder.so: $(RECORDER)
	$(CXX) $(FLAGS) -shared $^ -o $@

# CLI11 takes long to optimise, and runs once.
$(O)/obj/workload/options.o: FLAGS += -O0

$(O)/obj/%.o: %.cc
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -c $< -o $@

-include $(patsubst %.o,%.d,$(GPU) $(WORKLOAD) $(RECORDER))
.PHONY: all
