# Each tests/simulation/NAME_test.c runs the product against models of its servers. See docs/testing.md.

SIMULATION_SOURCES := $(shell find tests/simulation -name '*.c' | sort)
SIMULATIONS := $(patsubst %.c,$(BUILD)/%,$(filter %_test.c,$(SIMULATION_SOURCES)))

.PHONY: simulate test-simulation run-simulations

# The models come first, so that their functions take the place of the product's of the same names.
$(BUILD)/tests/simulation/%: $(BUILD)/obj/tests/simulation/%.c.o \
		$(call objects_of,$(filter-out %_test.c,$(SIMULATION_SOURCES))) $(UNIT_SUPPORT) $(WORKER_OBJECTS) $(COMMON_OBJECTS)
	@mkdir -p $(@D)
	$(LINK) -Wl,--allow-multiple-definition -o $@ $^ $(LIBS) $(shell pkg-config --libs cmocka)
