#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <glib.h>

#include "worker/bloom/bits.h"

/* A value is a false maybe if all its bits are set, so each block's share of set bits gives the rate. */
static double expected_error_rate(const struct bloom_bits *bits)
{
    double sum = 0;
    for (int64_t block = 0; block < bits->shape.blocks; block++) {
        int set = 0;
        for (int i = 0; i < BLOOM_BLOCK_BYTES; i++)
            set += __builtin_popcount(bits->bytes[block * BLOOM_BLOCK_BYTES + i]);
        double chance = 1;
        for (int i = 0; i < bits->shape.hashes; i++)
            chance *= set / (8.0 * BLOOM_BLOCK_BYTES);
        sum += chance;
    }
    return sum / (double)bits->shape.blocks;
}

static void a_full_filter_keeps_to_its_error_rate(void **state)
{
    (void)state;
    enum { CAPACITY = 50000 };
    const double rates[] = {0.5, 0.1, 0.01, 0.001, 0.0001};
    for (size_t i = 0; i < G_N_ELEMENTS(rates); i++) {
        struct bloom_bits *bits = bloom_bits_new(bloom_shape_for(CAPACITY, rates[i]));
        for (int value = 0; value < CAPACITY; value++)
            bloom_bits_add(bits, (struct text){(const char *)&value, sizeof value});
        double rate = expected_error_rate(bits);
        if (rate > rates[i] || rate < rates[i] / 2)
            fail_msg("%g, for a setting of %g", rate, rates[i]);
        bloom_bits_free(bits);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_filter_keeps_to_its_error_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
