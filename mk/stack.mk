# Real servers and everything that runs against them. See docs/testing.md.

CACHEWARDEN_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cachewarden
VENV := $(CACHEWARDEN_CACHE)/venv
PYTHON := PYTHONPATH=$(CURDIR)/tests $(VENV)/bin/python
PYTEST := $(VENV)/bin/pytest
TEST_PROCESSES ?= 4
TEST_BINARY ?= $(BUILD)/asan/cachewarden

# These goals work on a fresh machine, so they install the compilers and libraries before anything compiles.
ifneq ($(filter test test-% simulate% torture bench package lint lint-c,$(MAKECMDGOALS)),)
BEFORE_BUILD += setup-build
endif

.PHONY: setup stack-up stack-down test-system conda-build test-conda test-samples test-recipes torture lint-scripts demo

setup: setup-test setup-lint ## Install all that the tests and the linters need

setup-%:
	@scripts/setup.sh $*

stack-up: setup-python setup-servers ## Start Kafka, Redis and MySQL, and write their addresses to build/stack.env
	@$(PYTHON) -m stack up

stack-down: setup-python ## Stop them
	@$(PYTHON) -m stack down

test-system: setup-test sanitized ## Run the system tests under the sanitizers; T='-k name' picks some
	CACHEWARDEN_BINARY=$(TEST_BINARY) $(PYTEST) -n $(TEST_PROCESSES) --dist worksteal $(T)

# The tests of `make install` and `make package` use the ordinary build.
test test-conda: all

CONDA_LIBS := $(CACHEWARDEN_CACHE)/conda/libs/lib

conda-build: setup-conda-libs setup-build ## Build build/conda/cachewarden, on conda-forge's current client libraries
	PKG_CONFIG_PATH=$(CONDA_LIBS)/pkgconfig $(MAKE) --no-print-directory -j$(JOBS) BUILD=$(BUILD)/conda \
		LDFLAGS='$(LDFLAGS) -Wl,-rpath,$(CONDA_LIBS)' test-programs

# On MySQL alone: that client library lacks the mysql_native_password plug-in, which MariaDB's accounts need.
test-conda: setup-test conda-build ## Run the system tests on that build
	CACHEWARDEN_SQL=mysql CACHEWARDEN_PKG_CONFIG_PATH=$(CONDA_LIBS)/pkgconfig CACHEWARDEN_BINARY=$(BUILD)/conda/cachewarden \
		$(PYTEST) -n $(TEST_PROCESSES) --dist worksteal -m 'not soak and not samples and not mariadb' $(T)

test-samples: setup-python sanitized ## Decode the change events in SAMPLES=directory, INPUTS=directory or both
	@test -n "$(SAMPLES)$(INPUTS)" || { echo "usage: make test-samples SAMPLES=directory INPUTS=directory" >&2; exit 2; }
	CACHEWARDEN_BINARY=$(TEST_BINARY) CACHEWARDEN_SAMPLES="$(abspath $(SAMPLES))" CACHEWARDEN_INPUTS="$(abspath $(INPUTS))" \
		$(PYTEST) -m samples $(if $(SAMPLES),tests/samples/test_samples.py) $(if $(INPUTS),tests/samples/test_inputs.py) $(T)

test-recipes: setup-recipes $(if $(WITHOUT_GO),,setup-go-zero) sanitized ## Run docs/recipes.md against the real frameworks; takes WITHOUT_GO=1
	CACHEWARDEN_BINARY=$(TEST_BINARY) $(PYTEST) -m soak tests/system/recipes $(if $(WITHOUT_GO),-k 'not go-zero') $(T)

torture: setup-test test-programs ## Run long workloads under faults; takes SEED, FAULTS and DURATION
	$(foreach name,SEED FAULTS DURATION,$(if $($(name)),TORTURE_$(name)="$($(name))")) \
		$(PYTEST) -m soak -k test_torture --timeout 0 -s $(T)

sources_named = $(shell find . \( -name build -o -name .git \) -prune -o -name '$(1)' -print)
PYTHON_SOURCES = $(call sources_named,*.py)
TYPED_PYTHON = tests/stack tests/support $(filter-out ./tests/%,$(PYTHON_SOURCES))

lint-scripts: setup-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check $(PYTHON_SOURCES)
	$(VENV)/bin/mypy $(TYPED_PYTHON)
	shellcheck $(call sources_named,*.sh) $(wildcard .ci/run) deploy/debian/postinst deploy/debian/prerm

demo: setup-build setup-python setup-servers ## Show both halves at work on real servers
	@echo "Building cachewarden..."
	@$(MAKE) -s -j$(JOBS) all
	@$(PYTHON) examples/demo/demo.py
