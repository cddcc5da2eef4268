# The front door: it sets up and builds in build/, and passes each goal on.
#   make            make demo            make check            make bench
#   make portable   make deb   make distcheck   make check-quick   make check-analysis   make check-torch
#   make install prefix=/opt/ringside    make CONFIGURE_FLAGS=--without-libbpf
# After ./configure in this folder, make reads the GNUmakefile instead of this one.

BUILD ?= build
JOBS ?= $(shell nproc)
CONFIGURE_FLAGS ?=

# Under an outer -j, share its job slots.
in_build = $(MAKE) --no-print-directory -C $(BUILD) $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))
# Relative where possible, as autoconf refuses a source path with a space in it.
source_from_build = $$(realpath --relative-to=$(BUILD) .)

# These only name the packages that are missing. The others install them.
all install uninstall dist: needs = --name-only build
deb: needs = package
demo: needs = demo
# Configuring leaves a core idle.
demo: meanwhile = test -f $(BUILD)/GNUmakefile || nice tests/rig/run --build $(BUILD)/rig --prepare >/dev/null &
bench bench-nccl bench-analyze bench-agent bench-why bench-week bench-fleet bench-probes: needs = bench
check-analysis: needs = unit
test-programs check check-quick check-torch distcheck: needs = check

GOALS = all install uninstall dist distcheck deb demo bench bench-nccl bench-analyze bench-agent bench-why bench-week bench-fleet bench-probes \
  test-programs check check-quick check-analysis check-torch
$(GOALS):
	@scripts/setup $(needs) $(BUILD)
	@$(meanwhile)
	@test -f configure || autoreconf --install
	@mkdir -p $(BUILD)
	@if [ ! -f $(BUILD)/GNUmakefile ] || [ -n "$(CONFIGURE_FLAGS)" ]; then \
	  source=$(source_from_build) && cd $(BUILD) && $$source/configure --quiet $(CONFIGURE_FLAGS); \
	fi
	+@$(in_build) $@

portable:
	@scripts/setup package
	@scripts/make-portable $(BUILD)

clean:
	rm -rf $(BUILD)

.NOTPARALLEL:
.PHONY: $(GOALS) portable clean
