# The checks that take too long for `make test`. See docs/testing.md.

.PHONY: soak test-threads

ifneq ($(filter soak,$(MAKECMDGOALS)),)
BEFORE_BUILD += setup-build
endif

soak: setup-test test-programs ## Run mixed load and faults, and fail on growth in memory or descriptors; DURATION=30m
	SOAK_DURATION=$(or $(DURATION),30m) SOAK_SEED=$(SEED) CACHEWARDEN_BINARY=$(BUILD)/cachewarden \
		$(PYTEST) -m soak tests/faults/test_soak.py --timeout 0 -s $(T)

THREAD_TESTS := tests/system/invalidate/test_invalidation.py tests/system/invalidate/test_sweeps.py tests/system/write_behind/test_write_behind.py \
                tests/system/operating/test_service.py tests/system/operating/test_status.py \
                tests/system/operating/test_monitoring.py tests/system/bloom/test_bloom.py tests/faults/test_a_delete_stays_done.py

# A shutdown that runs out of time leaves its threads behind on purpose.
test-threads: setup-test thread-sanitized ## Run system tests of every part under ThreadSanitizer; T= picks others
	TSAN_OPTIONS='suppressions=$(CURDIR)/tests/threads/suppressions.txt report_thread_leaks=0' G_SLICE=always-malloc \
		CACHEWARDEN_BINARY=$(BUILD)/tsan/cachewarden $(PYTEST) -n $(TEST_PROCESSES) $(or $(T),$(THREAD_TESTS))

ifneq ($(findstring -fsanitize=thread,$(CFLAGS)),)
WRAPPED := g_mutex_lock g_mutex_unlock g_cond_wait g_cond_wait_until g_atomic_rc_box_release_full \
           g_async_queue_push g_async_queue_push_front g_async_queue_pop
$(BUILD)/cachewarden: private LDLIBS += $(foreach name,$(WRAPPED),-Wl,--wrap=$(name))
$(BUILD)/cachewarden: $(call objects_of,tests/threads/synchronization.c)
endif
