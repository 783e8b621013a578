/* Instances share a source that keeps losing its tail, and are cut off from MySQL for any length of time.
 * Every message has a number of its own, by which a tally counts its rows and dead letters. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/write_behind/stored_source.h"
#include "worker/write_behind/flush_plan.h"

enum { INSTANCES = 3, STEPS = 120, SEEDS = 600, NONE = -1 };

enum trouble { LOST_TAILS = 1, FAILOVERS = 2, SKIPS = 4, OLD_RELEASE = 8, EXPIRY = 16 };

struct message {
    int parent;
    uint64_t major;
    int64_t timestamp_ms;
    bool was_read;
};

struct instance {
    struct source *source;
    GArray *records; /* struct wal_record; the index times RECORD_SPACE is its address */
};

struct world {
    GRand *random;
    guint32 seed;
    enum source_kind kind;
    unsigned troubles;
    int64_t now_ms;
    struct message messages[MOST_MESSAGES];
    int numbers[MOST_MESSAGES];
    int message_count, last; /* `last` ends the source as it is now */
    struct instance instances[INSTANCES];
    struct instance *owner;
    struct stored_source database, snapshot;
    struct arena arena;
};

enum { RECORD_SPACE = 1 << 16 };

static int pick(struct world *world, int below)
{
    return g_rand_int_range(world->random, 0, below);
}

static struct source_message message_of(const struct world *world, int number)
{
    return (struct source_message){.major = world->messages[number].major,
                                   .timestamp_ms = world->messages[number].timestamp_ms,
                                   .bytes = (const char *)&world->numbers[number],
                                   .length = sizeof(int)};
}

static struct position place_after(const struct world *world, int number, uint32_t epoch)
{
    if (number == NONE)
        return (struct position){.known = true, .epoch = epoch};
    const struct source_message message = message_of(world, number);
    return position_after(&message, epoch);
}

/* After a loss, offsets repeat, and so may ids, or fall. */
static void produce(struct world *world)
{
    for (int count = 1 + pick(world, 4); count > 0 && world->message_count < MOST_MESSAGES; count--) {
        int number = world->message_count++;
        uint64_t step = world->kind == SOURCE_KAFKA ? 1 : 1 + (uint64_t)pick(world, 9);
        world->numbers[number] = number;
        world->messages[number] =
            (struct message){.parent = world->last,
                             .timestamp_ms = ++world->now_ms,
                             .major = (world->last == NONE ? 0 : world->messages[world->last].major) + step};
        world->last = number;
    }
}

/* A topic may be re-created. A stream keeps its first entry, or falling ids would leave nothing to compare.
 */
static void lose_tail(struct world *world)
{
    int kept = world->kind == SOURCE_KAFKA ? NONE : 0;
    for (int count = 1 + pick(world, 8); count > 0 && world->last > kept; count--)
        world->last = world->messages[world->last].parent;
}

static int first_after(const struct world *world, uint64_t major)
{
    int first = NONE;
    for (int number = world->last; number != NONE && world->messages[number].major > major;
         number = world->messages[number].parent)
        first = number;
    return first;
}

static bool is_in_source(const struct world *world, int number)
{
    return first_after(world, world->messages[number].major - 1) == number;
}

static bool source_has(const struct world *world, const struct position *place)
{
    int number = first_after(world, place->major - 1);
    return number != NONE && place_after(world, number, 0).fingerprint == place->fingerprint;
}

static uint64_t wal_end(const struct instance *instance)
{
    return (uint64_t)instance->records->len * RECORD_SPACE;
}

static void append(struct instance *instance, struct wal_record record)
{
    record.source = instance->source->name;
    record.before = instance->source->head;
    g_array_append_val(instance->records, record);
    source_note_record(instance->source, &record, wal_end(instance), UINT64_MAX);
    instance->source->head = record.after;
}

static struct wal_record *record_at(const struct instance *instance, size_t index)
{
    return &g_array_index(instance->records, struct wal_record, index);
}

/* As the readers do: a new epoch begins after the last message read that the source still has. */
static void verify_head(struct world *world, struct instance *instance)
{
    const struct position head = instance->source->head;
    int number = 0;
    while (head.fingerprint != 0 && place_after(world, number, 0).fingerprint != head.fingerprint)
        number++;
    if (head.fingerprint == 0 || is_in_source(world, number))
        return;
    while (number != NONE && !is_in_source(world, number))
        number = world->messages[number].parent;
    uint64_t shared = place_after(world, number, 0).major;
    append(instance, (struct wal_record){.after = position_begin_epoch(&head, shared, 0)});
}

static void read_source(struct world *world, struct instance *instance)
{
    struct source *source = instance->source;
    struct seek_request seek;
    source_take_seek(source, false, wal_end(instance), &seek);
    if (source->reader != READER_STARTED || first_after(world, 0) == NONE)
        return;
    if (!source->head.known)
        append(instance, (struct wal_record){.after = {.known = true}});
    verify_head(world, instance);
    GByteArray *body = g_byte_array_new();
    arena_adopt(&world->arena, body, (void (*)(void *))g_byte_array_unref);
    struct wal_record record = {.after = source->head, .received_ms = ++world->now_ms};
    for (int left = 1 + pick(world, 5), next;
         left > 0 && (next = first_after(world, record.after.major)) != NONE; left--) {
        const struct source_message message = message_of(world, next);
        wal_format_add_message(body, &message);
        world->messages[next].was_read = true;
        record.after = place_after(world, next, source->head.epoch);
        record.message_count++;
    }
    record.body = body->data;
    record.body_size = body->len;
    if (record.message_count > 0)
        append(instance, record);
    int64_t unread = 0;
    for (int next = first_after(world, source->head.major); next != NONE;
         next = first_after(world, world->messages[next].major))
        unread++;
    source_note_unread(source, unread, INT64_MAX / 2);
}

static void hand_over(struct world *world, struct instance *instance)
{
    world->owner->source->reader = READER_ABSENT;
    source_list_again(world->owner->source);
    world->owner = instance;
    instance->source->reader = READER_STARTING;
    instance->source->is_checkpoint_fresh = false;
}

static void load(const struct stored_source *database, struct source *source)
{
    stored_source_load(database, &source->history);
    source_set_checkpoint(source, &database->checkpoint);
    source->is_checkpoint_fresh = true;
}

static bool fetch_lists(void *context, struct source *source, uint64_t low, uint64_t high)
{
    stored_source_fetch_lists(&((struct world *)context)->database, low, high, &source->history);
    return true;
}

static enum wal_lead look_ahead(void *context, const struct plan_entry *entry, const struct span *span,
                                enum look_depth depth)
{
    bool past_record = depth != LOOK_IN_RECORD;
    const struct world *world = context;
    const struct instance *instance = world->instances;
    while (instance->source != entry->source)
        instance++;
    enum wal_lead lead = fate_find_message(&entry->record, &span->to);
    size_t next = entry->end / RECORD_SPACE;
    while (past_record && lead == LEAD_ENDS && next < instance->records->len &&
           fate_carries_on(record_at(instance, next), &record_at(instance, next - 1)->after, span))
        lead = fate_find_message(record_at(instance, next++), &span->to);
    bool asks_source =
        past_record && lead == LEAD_ENDS && span->kind == SPAN_UNRECORDED && world->kind == SOURCE_KAFKA;
    return asks_source && source_has(world, &record_at(instance, next - 1)->after) &&
                   source_has(world, &span->to)
               ? LEAD_REACHES
               : lead;
}

static void count_writes(struct world *world, const struct flush_plan *plan)
{
    for (const struct write_record *write = flush_plan_writes(plan);
         write < flush_plan_writes(plan) + plan->writes->len; write++) {
        const char *fault = stored_source_apply(&world->database, write);
        if (fault)
            fail_msg("seed %u: message %d %s", world->seed, write_record_number(write), fault);
    }
}

/* Returns whether there was anything to flush. */
static bool flush(struct world *world, struct instance *instance, bool is_final)
{
    struct source *source = instance->source;
    load(&world->database, source);
    struct flush_plan plan;
    flush_plan_init(&plan);
    size_t index = source->passed_address / RECORD_SPACE;
    for (size_t most = 1 + (size_t)pick(world, 4); index < instance->records->len && plan.entries->len < most;
         index++) {
        uint64_t start = index * RECORD_SPACE, end = start + RECORD_SPACE;
        if (plan.entries->len > 0 || !source_pass_if_landed(source, record_at(instance, index), end))
            flush_plan_add(&plan, source, record_at(instance, index), start, end,
                           source_lists(source, start));
    }
    bool has_work = plan.entries->len > 0;
    assert_true(flush_plan_make(&plan, 1 + (size_t)pick(world, 12),
                                &(struct plan_evidence){fetch_lists, look_ahead, world, is_final, false}));
    count_writes(world, &plan);
    if (has_work && flush_plan_checkpoints(&plan)->position.known)
        stored_source_store(&world->database, &source->history, &flush_plan_checkpoints(&plan)->position);
    flush_plan_end(&plan, true);
    for (size_t i = 0; i < plan.finished_count; i++) {
        const struct plan_entry *entry = flush_plan_entry_at(&plan, i);
        source_pass_record(source, &entry->record, entry->verdict, &entry->branch, entry->end);
    }
    source_set_checkpoint(source, &world->database.checkpoint);
    source_settle(source, source->passed_address);
    flush_plan_clear(&plan);
    return has_work;
}

/* It reads on from the checkpoint, and flushes at once. */
static void run_old_release(struct world *world)
{
    struct position *checkpoint = &world->database.checkpoint;
    int next = first_after(world, checkpoint->major);
    if (checkpoint->fingerprint == 0 || next == NONE || world->database.outcomes[next].rows > 0 ||
        world->database.outcomes[next].letters > 0 ||
        !position_shares_message(checkpoint,
                                 (struct position[]){place_after(world, world->messages[next].parent, 0)}))
        return;
    hand_over(world, world->owner);
    world->database.outcomes[next].rows++;
    *checkpoint = place_after(world, next, checkpoint->epoch);
}

/* As `checkpoint set` does. */
static void set_checkpoint(struct world *world, uint64_t major)
{
    struct source *source = source_new("stream:operator", 0);
    load(&world->database, source);
    const struct position *from = &source->checkpoint;
    struct position to = {.known = true, .major = major};
    if (from->known && major >= from->major) {
        history_add_operator_move(&source->history, from, &to, ++world->now_ms);
        stored_source_store(&world->database, &source->history, &to);
    }
    source_free(source);
}

static void restart(struct world *world, struct instance *instance)
{
    uint64_t start =
        world->troubles & EXPIRY && instance->source ? source_settled_address(instance->source) : 0;
    g_clear_pointer(&instance->source, source_free);
    instance->source = source_new(world->kind == SOURCE_KAFKA ? "kafka:topic:0" : "stream:key", 0);
    instance->source->passed_address = start;
    for (size_t i = 0; i < instance->records->len; i++) {
        record_at(instance, i)->source = instance->source->name;
        instance->source->head = record_at(instance, i)->after;
    }
    instance->source->head_address = wal_end(instance);
    if (world->owner == instance)
        hand_over(world, instance);
}

static void take_step(struct world *world)
{
    unsigned troubles = world->troubles;
    struct instance *any = &world->instances[pick(world, INSTANCES)];
    int choice = pick(world, 100);
    if (choice < 20)
        produce(world);
    else if (choice < 50)
        read_source(world, world->owner);
    else if (choice < 68)
        flush(world, world->owner, false);
    else if (choice < 74)
        flush(world, any, false);
    else if (choice < 82) {
        hand_over(world, any);
        load(&world->database, any->source);
    } else if (choice < 85)
        restart(world, any);
    else if (choice < 91 && troubles & LOST_TAILS)
        lose_tail(world);
    else if (choice == 91 || choice == 92)
        stored_source_copy(&world->snapshot, &world->database);
    else if (choice == 93 && troubles & FAILOVERS)
        stored_source_copy(&world->database, &world->snapshot);
    else if (choice == 94 && troubles & SKIPS)
        set_checkpoint(world, world->database.checkpoint.major + (uint64_t)pick(world, 6));
    else if (choice > 94 && troubles & OLD_RELEASE)
        run_old_release(world);
}

/* One WAL may close another's gap, so each is replayed several times. A failover may have undone a skip,
 * which leaves a gap that the operator is told of and accepts again. */
static void replay_all(struct world *world)
{
    for (int round = 0; round < 8 * INSTANCES; round++) {
        struct instance *instance = &world->instances[round % INSTANCES];
        restart(world, instance);
        for (int flushes = 0; flush(world, instance, true); flushes++)
            assert_true(flushes < 10000);
        if (world->troubles & SKIPS && instance->source->unsettled_address != UINT64_MAX)
            set_checkpoint(world, instance->source->detached_from.major);
    }
}

/* `wal replay` then fails, and names the gap. */
static bool has_gap(const struct world *world)
{
    bool has = false;
    for (size_t i = 0; i < INSTANCES; i++)
        has |= world->instances[i].source->unsettled_address != UINT64_MAX;
    return has;
}

struct totals {
    int read, doubts, gaps;
};

static void run_world(guint32 seed, enum source_kind kind, unsigned troubles, struct totals *totals)
{
    struct world *world = g_new(struct world, 1);
    *world = (struct world){
        .random = g_rand_new_with_seed(seed), .seed = seed, .kind = kind, .troubles = troubles, .last = NONE};
    stored_source_init(&world->database);
    stored_source_init(&world->snapshot);
    for (size_t i = 0; i < INSTANCES; i++) {
        world->instances[i].records = g_array_new(false, false, sizeof(struct wal_record));
        restart(world, &world->instances[i]);
    }
    world->owner = world->instances;
    hand_over(world, world->owner);
    for (int step = 0; step < STEPS; step++)
        take_step(world);
    replay_all(world);
    totals->gaps += has_gap(world);
    for (int number = 0; number < world->message_count; number++) {
        if (world->messages[number].was_read && !stored_source_has(&world->database, number) &&
            !has_gap(world))
            fail_msg("seed %u: message %d is neither a row nor a dead letter", seed, number);
        totals->read += world->messages[number].was_read;
        totals->doubts += world->database.outcomes[number].doubts;
    }
    for (size_t i = 0; i < INSTANCES; i++) {
        source_free(world->instances[i].source);
        g_array_unref(world->instances[i].records);
    }
    stored_source_clear(&world->database);
    stored_source_clear(&world->snapshot);
    arena_free(&world->arena);
    g_rand_free(world->random);
    g_free(world);
}

/* Returns the share of the messages that were doubted, in thousandths. */
static int run_worlds(enum source_kind kind, unsigned troubles)
{
    struct totals totals = {0};
    for (guint32 seed = 0; seed < SEEDS; seed++)
        run_world(seed, kind, troubles, &totals);
    assert_true(totals.read > 10 * SEEDS);
    assert_true(totals.gaps <= SEEDS / 200);
    return (1000 * totals.doubts + totals.read - 1) / totals.read;
}

static void handovers_and_failovers_leave_no_doubt(void **state)
{
    (void)state;
    assert_int_equal(run_worlds(SOURCE_KAFKA, FAILOVERS | SKIPS), 0);
    assert_int_equal(run_worlds(SOURCE_STREAM, FAILOVERS | SKIPS), 0);
}

static void what_a_source_lost_is_dealt_with_once(void **state)
{
    (void)state;
    assert_in_range(run_worlds(SOURCE_KAFKA, LOST_TAILS), 0, 10);
    assert_in_range(run_worlds(SOURCE_STREAM, LOST_TAILS), 0, 10);
}

static void the_same_holds_when_mysql_forgets_too(void **state)
{
    (void)state;
    assert_in_range(run_worlds(SOURCE_KAFKA, LOST_TAILS | FAILOVERS), 0, 30);
    assert_in_range(run_worlds(SOURCE_STREAM, LOST_TAILS | FAILOVERS), 0, 30);
}

static void the_same_holds_when_an_operator_skips_too(void **state)
{
    (void)state;
    assert_in_range(run_worlds(SOURCE_KAFKA, LOST_TAILS | SKIPS), 0, 30);
    assert_in_range(run_worlds(SOURCE_STREAM, LOST_TAILS | FAILOVERS | SKIPS), 0, 40);
}

/* A wrong verdict then gets no second look. */
static void the_same_holds_when_settled_records_expire(void **state)
{
    (void)state;
    assert_int_equal(run_worlds(SOURCE_KAFKA, EXPIRY), 0);
    assert_in_range(run_worlds(SOURCE_KAFKA, LOST_TAILS | SKIPS | EXPIRY), 0, 30);
    assert_in_range(run_worlds(SOURCE_STREAM, LOST_TAILS | SKIPS | EXPIRY), 0, 30);
}

static void what_a_release_without_history_passed_is_doubted(void **state)
{
    (void)state;
    assert_in_range(run_worlds(SOURCE_STREAM, LOST_TAILS | OLD_RELEASE), 1, 50);
    assert_in_range(run_worlds(SOURCE_KAFKA, LOST_TAILS | OLD_RELEASE), 1, 50);
    assert_int_equal(run_worlds(SOURCE_KAFKA, OLD_RELEASE), 0);
}

/* Each of these takes a turn that fewer than one run in 10,000 does. */
static void rare_runs_hold_too(void **state)
{
    (void)state;
    struct totals totals = {0};
    run_world(41467, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    run_world(76358, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    run_world(2161, SOURCE_KAFKA, LOST_TAILS, &totals);
    run_world(32029, SOURCE_STREAM, LOST_TAILS | FAILOVERS | SKIPS, &totals);
    run_world(55724, SOURCE_KAFKA, LOST_TAILS | FAILOVERS | SKIPS, &totals);
    run_world(142699, SOURCE_STREAM, LOST_TAILS | OLD_RELEASE, &totals);
    run_world(141183, SOURCE_STREAM, LOST_TAILS, &totals);
    run_world(215618, SOURCE_STREAM, LOST_TAILS, &totals);
    run_world(243681, SOURCE_KAFKA, LOST_TAILS | SKIPS, &totals);
    run_world(6547, SOURCE_STREAM, LOST_TAILS, &totals);
    run_world(314142, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    run_world(305686, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    run_world(318829, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    run_world(322627, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    run_world(340349, SOURCE_KAFKA, LOST_TAILS | FAILOVERS, &totals);
    run_world(324908, SOURCE_STREAM, LOST_TAILS | FAILOVERS | SKIPS, &totals);
    run_world(315066, SOURCE_STREAM, LOST_TAILS | FAILOVERS | SKIPS, &totals);
    run_world(435940, SOURCE_KAFKA, LOST_TAILS | SKIPS, &totals);
    run_world(604467, SOURCE_STREAM, LOST_TAILS | EXPIRY, &totals);
    run_world(602276, SOURCE_STREAM, LOST_TAILS | SKIPS | EXPIRY, &totals);
    run_world(612969, SOURCE_KAFKA, LOST_TAILS | SKIPS | EXPIRY, &totals);
    run_world(328832, SOURCE_KAFKA, LOST_TAILS | SKIPS, &totals);
    run_world(2799, SOURCE_STREAM, LOST_TAILS | FAILOVERS | OLD_RELEASE, &totals);
    run_world(19947, SOURCE_STREAM, LOST_TAILS | FAILOVERS, &totals);
    assert_int_equal(totals.gaps, 0);
}

static struct position witness_after(enum span_kind kind, struct position to)
{
    const struct position first = {.known = true, .major = 100, .fingerprint = 11};
    const struct position last = {.known = true, .major = 200, .fingerprint = 22};
    struct history history;
    history_init(&history);
    history_add_move(&history, SPAN_UNRECORDED, &(struct position){0}, &first);
    history_add_move(&history, SPAN_APPLIED, &first, &last);
    to.known = true;
    to.epoch = 1;
    history_add_move(&history, kind, &last, &to);
    const struct position witness = history.witness;
    history_clear(&history);
    return witness;
}

/* Otherwise the next reader would find another message in its place, and stop a healthy partition. */
static void a_witness_that_the_log_may_have_lost_is_replaced(void **state)
{
    (void)state;
    const struct position above = {.major = 150, .fingerprint = 33}, below = {.major = 50, .fingerprint = 44};
    assert_int_equal(witness_after(SPAN_NEW_EPOCH, above).fingerprint, 11);
    assert_int_equal(witness_after(SPAN_NEW_EPOCH, below).fingerprint, 44);
    assert_int_equal(witness_after(SPAN_UNRECORDED, above).fingerprint, 33);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(handovers_and_failovers_leave_no_doubt),
        cmocka_unit_test(what_a_source_lost_is_dealt_with_once),
        cmocka_unit_test(the_same_holds_when_mysql_forgets_too),
        cmocka_unit_test(the_same_holds_when_an_operator_skips_too),
        cmocka_unit_test(the_same_holds_when_settled_records_expire),
        cmocka_unit_test(what_a_release_without_history_passed_is_doubted),
        cmocka_unit_test(rare_runs_hold_too),
        cmocka_unit_test(a_witness_that_the_log_may_have_lost_is_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
