# The benchmark. See docs/performance.md.

BENCH_CLASSES := $(BUILD)/bench/classes
BENCH_OPTIONS = $(if $(ONLY),--only $(ONLY)) $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(SCALE),--scale $(SCALE)) \
	$(if $(CONTENDER),--contender '$(CONTENDER)')
BENCH_PYTHON = CACHEWARDEN_BINARY=$(BUILD)/cachewarden $(PYTHON)

.PHONY: bench bench-quick bench-programs bench-page

bench: bench-programs ## Run the benchmark; takes ONLY=name,... ROUNDS, SCALE and CONTENDER
	@$(BENCH_PYTHON) -m bench $(BENCH_OPTIONS)

bench-quick: bench-programs ## Run its main workloads, within five minutes
	@$(BENCH_PYTHON) -m bench --quick $(BENCH_OPTIONS)

bench-page: setup-python ## Write the latest results into docs/performance.md
	@$(BENCH_PYTHON) -m bench.page $(RESULTS)

bench-programs: setup-bench
	@$(MAKE) -s --no-print-directory -j$(JOBS) test-programs $(BUILD)/bench/latency $(BENCH_CLASSES)/Baselines.class

$(BUILD)/bench/latency: $(call objects_of,bench/latency.c)
	@mkdir -p $(@D)
	$(LINK) -o $@ $^ $(LIBS)

$(BENCH_CLASSES)/Baselines.class: $(wildcard bench/java/*.java) scripts/java/bench.xml
	javac -cp "$(CACHEWARDEN_CACHE)/java/bench/*" -d $(@D) $(filter %.java,$^)
