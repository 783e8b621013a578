# Each tests/fuzz/NAME.c is a libFuzzer target, which starts from the files in tests/fuzz/seeds/NAME/ and uses
# tests/fuzz/NAME.dict if there is one. What it discovers, and any input that fails, stays under $(BUILD)/fuzz/.

FUZZ_SECONDS ?= 30
FUZZ ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_CC ?= clang
FUZZ_CXX ?= clang++

.PHONY: fuzz run-fuzzers test-seeds

fuzz: | $(BEFORE_BUILD) ## Run each fuzz target for FUZZ_SECONDS; FUZZ=name picks some. Needs clang
	$(MAKE) --no-print-directory BUILD=$(BUILD)/fuzz CC='$(FUZZ_CC)' CXX='$(FUZZ_CXX)' run-fuzzers \
		CFLAGS='-O1 -g1 -fno-omit-frame-pointer -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'

run-fuzzers: $(addprefix run-fuzzer-,$(FUZZ))

run-fuzzer-%: $(BUILD)/fuzzers/%
	@mkdir -p $(BUILD)/corpus/$*
	G_SLICE=always-malloc $< -max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(BUILD)/$*- $(addprefix -dict=,$(wildcard tests/fuzz/$*.dict)) \
		$(BUILD)/corpus/$* $(wildcard tests/fuzz/seeds/$*)

$(BUILD)/fuzzers/%: $(BUILD)/obj/tests/fuzz/%.c.o $(WORKER_OBJECTS) $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -fsanitize=fuzzer -o $@ $^ $(LIBS)

test: test-seeds

test-seeds: sanitized ## Run the fuzz targets on their seeds alone, under the sanitizers. Needs no clang
	$(MAKE) $(SANITIZED) $(addprefix run-seeds-,$(FUZZ))

run-seeds-%: $(BUILD)/seeds/%
	G_SLICE=always-malloc $< tests/fuzz/seeds/$*/*

$(BUILD)/seeds/%: $(BUILD)/obj/tests/fuzz/%.c.o $(call objects_of,tests/fuzz/runner/main.c) $(WORKER_OBJECTS) $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBS)
