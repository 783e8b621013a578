# `make` only builds. `make test` and `make demo` install what they need; `make help` lists the rest.
VERSION := 0.2.0
BUILD ?= build
PACKAGES := rdkafka hiredis mysqlclient libcjson simdjson yaml-0.1 libevent libevent_openssl libevent_pthreads \
            openssl libxxhash glib-2.0 libdeflate libzstd

CFLAGS ?= -O2 -g -D_FORTIFY_SOURCE=2 -fstack-protector-strong
CXXFLAGS ?= $(CFLAGS)
LDFLAGS ?= -Wl,-z,relro,-z,now
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wno-format-nonliteral $(if $(WERROR),-Werror)
JOBS := $(shell nproc)

# Asked for at first use, which on a fresh machine comes after the set-up has installed the libraries.
PACKAGE_CFLAGS = $(eval PACKAGE_CFLAGS := $$(patsubst -I%,-isystem %,$$(shell pkg-config --cflags $(PACKAGES))))$(PACKAGE_CFLAGS)
PACKAGE_LIBS = $(eval PACKAGE_LIBS := $$(shell pkg-config --libs $(PACKAGES)))$(PACKAGE_LIBS)
PROJECT_FLAGS = -I. -D_GNU_SOURCE -DCACHEWARDEN_VERSION='"$(VERSION)"' $(PACKAGE_CFLAGS) $(CPPFLAGS)
COMPILE_FLAGS = $(PROJECT_FLAGS) $(WARNINGS) -pthread -fPIC -fvisibility=hidden -MMD -MP
LINK = $(CXX) $(CFLAGS) $(LDFLAGS) -pthread -Wl,--as-needed
LIBS = $(PACKAGE_LIBS) -lm $(LDLIBS)

sources_in = $(sort $(shell find $(1) -name '*.c' -o -name '*.cpp' 2>/dev/null))
objects_of = $(patsubst %,$(BUILD)/obj/%.o,$(1))
COMMON_OBJECTS := $(call objects_of,$(call sources_in,common))
WORKER_OBJECTS := $(call objects_of,$(filter-out worker/cli/main.c,$(call sources_in,worker)))
UNIT_SOURCES := $(call sources_in,tests/unit)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(filter %_test.c,$(UNIT_SOURCES)))
UNIT_SUPPORT := $(call objects_of,$(filter-out %_test.c,$(UNIT_SOURCES)))
C_FILES := $(sort $(shell find common worker client tests bench examples -name '*.[ch]' -o -name '*.cpp' 2>/dev/null))

.PHONY: all test-programs sanitized thread-sanitized test test-unit run-unit-tests lint lint-includes lint-c format reference clean help
.SECONDARY:

all: $(BUILD)/cachewarden ## Build build/cachewarden and libcachewarden

test-programs: all ## Also build the programs that the system tests and the benchmark run

-include mk/*.mk

$(BUILD)/cachewarden: $(call objects_of,worker/cli/main.c) $(WORKER_OBJECTS) $(COMMON_OBJECTS)
	$(LINK) -o $@ $^ $(LIBS)

$(BUILD)/obj/%.c.o: %.c | $(BEFORE_BUILD)
	@mkdir -p $(@D)
	$(CC) -std=gnu11 $(COMPILE_FLAGS) $(CFLAGS) -c -o $@ $<

$(BUILD)/obj/%.cpp.o: %.cpp | $(BEFORE_BUILD)
	@mkdir -p $(@D)
	$(CXX) -std=gnu++17 $(COMPILE_FLAGS) $(CXXFLAGS) -c -o $@ $<

# The compiler doesn't report the files that EMBED_TEXT pulls in.
EMBEDDED := $(shell grep -H '^EMBED_TEXT' $(C_FILES) | sed 's/:.*"\(.*\)".*/.o:\1/')
$(foreach pair,$(EMBEDDED),$(eval $(BUILD)/obj/$(pair)))

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.c.o $(UNIT_SUPPORT) $(WORKER_OBJECTS) $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBS) $(shell pkg-config --libs cmocka)

SANITIZED := --no-print-directory -j$(JOBS) BUILD=$(BUILD)/asan \
             CFLAGS='-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined -fno-sanitize-recover=all'

sanitized: | $(BEFORE_BUILD) ## Build build/asan/cachewarden, with ASan and UBSan
	$(MAKE) $(SANITIZED) test-programs

thread-sanitized: | $(BEFORE_BUILD) ## Build build/tsan/cachewarden, with ThreadSanitizer
	$(MAKE) --no-print-directory -j$(JOBS) BUILD=$(BUILD)/tsan CFLAGS='-O1 -g -fsanitize=thread' test-programs

test: test-unit test-system ## Run the unit tests, then the system tests against real servers

test-unit: sanitized ## Run the unit tests under the sanitizers; U=name picks some
	$(MAKE) $(SANITIZED) run-unit-tests

run-unit-tests: $(if $(U),$(foreach test,$(UNIT_TESTS),$(if $(findstring $(U),$(test)),$(test))),$(UNIT_TESTS))
	@for test in $^; do G_SLICE=always-malloc $$test || exit 1; done

lint: lint-includes lint-c lint-scripts ## Check the includes and the format, and run the static analysers

lint-includes:
	scripts/check-includes.sh

LINT_FILES ?= $(C_FILES)
lint-c: | $(BEFORE_BUILD)
	clang-format --dry-run -Werror $(LINT_FILES)
	echo $(filter %.c,$(LINT_FILES)) | xargs -r -n4 -P$(JOBS) sh -c 'clang-tidy --quiet "$$@" -- -std=gnu11 $(subst ',,$(subst ",\",$(PROJECT_FLAGS)))' tidy

format: ## Format the C files
	clang-format -i $(LINT_FILES)

reference: $(BUILD)/cachewarden ## Regenerate the settings and metrics references
	$< reference settings > docs/configuration.md
	$< reference metrics > docs/metrics.md
	$< reference schema > schemas/configuration.schema.json

clean: ## Remove what was built
	rm -rf $(BUILD)

help:
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t20

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
