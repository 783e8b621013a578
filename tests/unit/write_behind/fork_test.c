/* A log is read into a WAL that may lack stretches of it, and is then cut and refilled. */
#include <glib.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/write_behind/kafka/fork.h"

enum { LOG_SIZE = 100, ROUNDS = 5000 };

/* Each message is a number of its own. */
struct log {
    int64_t end;
    uint32_t messages[LOG_SIZE];
};

static struct source_message message_at(const struct log *log, int64_t offset)
{
    return (struct source_message){.major = (uint64_t)offset + 1,
                                   .bytes = (const char *)&log->messages[offset],
                                   .length = sizeof(uint32_t)};
}

static struct position position_at(const struct log *log, int64_t offset)
{
    if (offset == 0)
        return (struct position){.known = true};
    const struct source_message last = message_at(log, offset - 1);
    return position_after(&last, 0);
}

static void refill(struct log *log, int64_t from, int count, GRand *random)
{
    for (log->end = from; count > 0; count--)
        log->messages[log->end++] = g_rand_int(random);
}

/* Records with the odd step back, as after a restart, and with what another instance read left out. Returns
 * the offset from which the WAL has every message. */
static int64_t read_into(struct read_messages *read, const struct log *log, GRand *random)
{
    int64_t whole_from = 0;
    for (int64_t from = 0, to; from < log->end; from = to) {
        if (g_rand_int_range(random, 0, 10) == 0)
            from = g_rand_int_range(random, (int)whole_from, (int)from + 1);
        to = g_rand_int_range(random, (int)from + 1, (int)MIN(from + 8, log->end) + 1);
        if (g_rand_int_range(random, 0, 12) == 0) {
            whole_from = to;
            continue;
        }
        g_autoptr(GByteArray) body = g_byte_array_new();
        for (int64_t offset = from; offset < to; offset++) {
            const struct source_message message = message_at(log, offset);
            wal_format_add_message(body, &message);
        }
        read_messages_add(read, &(struct wal_record){.before = position_at(log, from),
                                                     .after = position_at(log, to),
                                                     .body = body->data,
                                                     .body_size = body->len});
    }
    const struct position head = position_at(log, log->end);
    read_messages_end(read, &head);
    return whole_from;
}

static enum fork_verdict search_log(struct fork_search *search, const struct read_messages *read,
                                    int64_t head, const struct log *log)
{
    int64_t offset = fork_search_begin(search, read, head, 0);
    if (offset > log->end)
        return FORK_EARLIER;
    for (; offset < log->end; offset++) {
        const struct position after = position_at(log, offset + 1);
        enum fork_verdict verdict = fork_search_on_message(search, log_position_of(&after));
        if (verdict != FORK_UNDECIDED)
            return verdict;
    }
    return fork_search_on_end(search, log->end);
}

static void a_fork_is_found_exactly_or_not_at_all(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    int verdicts[FORK_EARLIER + 1] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        struct log log;
        refill(&log, 0, g_rand_int_range(random, 1, 50), random);
        struct read_messages read;
        read_messages_init(&read, INT64_MAX, g_rand_boolean(random) ? LOG_SIZE : 5);
        int64_t head = log.end, whole_from = read_into(&read, &log, random);
        int64_t cut = g_rand_int_range(random, 0, (int)head + 1);
        refill(&log, cut, g_rand_int_range(random, 0, 3) * 10, random);

        struct fork_search search;
        enum fork_verdict verdict = search_log(&search, &read, head, &log);
        verdicts[verdict]++;
        if (verdict == FORK_EARLIER) {
            assert_true(cut < whole_from || read.is_cut);
        } else {
            assert_int_equal(verdict, cut == head ? FORK_NONE : log.end == cut ? FORK_SHORT : FORK_FOUND);
            assert_int_equal(search.shared.offset, cut);
        }
        read_messages_clear(&read);
    }
    for (enum fork_verdict verdict = FORK_NONE; verdict <= FORK_EARLIER; verdict++)
        assert_true(verdicts[verdict] > ROUNDS / 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_fork_is_found_exactly_or_not_at_all)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
