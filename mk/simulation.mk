# Each tests/simulation/NAME_test.c runs the product against models of its servers. See docs/testing.md.

SIMULATION_SOURCES := $(call sources_in,tests/simulation)
SIMULATIONS := $(patsubst %.c,$(BUILD)/%,$(filter %_test.c,$(SIMULATION_SOURCES)))
models_of_others = $(foreach name,$(filter-out $(1),$(notdir $(SIMULATIONS:_test=))),$(BUILD)/obj/tests/simulation/$(name)/%)

.PHONY: test-simulation simulate simulate-without-mends run-simulations

# The models come first, so that their functions take the place of the product's of the same names.
# Those in a folder that is named after a simulation are for it alone.
$(BUILD)/tests/simulation/%_test: $(BUILD)/obj/tests/simulation/%_test.c.o \
		$(call objects_of,$(filter-out %_test.c,$(SIMULATION_SOURCES))) $(UNIT_SUPPORT) $(WORKER_OBJECTS) $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -Wl,--allow-multiple-definition -o $@ $(filter-out $(call models_of_others,$*),$^) $(LIBS) $(shell pkg-config --libs cmocka)

# write_behind_test holds two simulations and takes as long as the others together, so it starts first.
run-simulations: $(BUILD)/tests/simulation/write_behind_test.run $(SIMULATIONS:%=%.run)
share_of_million = $(if $(filter write_behind_test,$(1)),333333,166667)

$(BUILD)/tests/simulation/%.run: $(BUILD)/tests/simulation/%
	G_SLICE=always-malloc SEED=$(SEED) SCHEDULES=$(or $(SCHEDULES),$(call share_of_million,$*)) $<

test: test-simulation

test-simulation: sanitized ## Run a thousand schedules of each simulation, under the sanitizers
	$(MAKE) $(SANITIZED) run-simulations SCHEDULES=1000

simulate: | $(BEFORE_BUILD) ## Run a million schedules in all; SEED=n SCHEDULES=1 traces one of each simulation
	$(MAKE) --no-print-directory -j$(JOBS) -O run-simulations

simulate-without-mends: | $(BEFORE_BUILD) ## Take each of several safeguards out, and see that a simulation fails
	tests/simulation/without_mends.sh
