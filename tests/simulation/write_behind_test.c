/* Every write lands exactly once and in order, or is a dead letter, for as long as its source or any WAL has
 * it. Where a source has lost writes, the worker may stop and say so instead. */
#include "tests/simulation/instances.h"
#include "tests/simulation/kafka/topic.h"
#include "tests/simulation/writes/disks.h"
#include "tests/simulation/writes/redis_stream.h"
#include "worker/write_behind/flush/flushers.h"

enum {
    LOST_REPLIES = FIRST_OWN_FAULT << 0,
    LOST_TAILS = FIRST_OWN_FAULT << 1,
    FAILOVERS = FIRST_OWN_FAULT << 2,
    EXPIRY = FIRST_OWN_FAULT
             << 3, /* the worker and Kafka drop what MySQL has; a failover must then forget none of it */
    ALL_FAULTS = (FIRST_OWN_FAULT << 4) - 1,
};

enum { STEPS = 60, SETTLING_MS = 4000, CALMING_MS = 12000, RECOVERY_LIMIT_MS = 120000, REPLAY_ROUNDS = 3 };

static bool is_stream;
static int64_t calm_ms;
static int numbers[MOST_MESSAGES], sources[MOST_MESSAGES], message_count;
static bool has_lost[SOURCES], is_stopped[SOURCES], has_replay_failed[SOURCES], has_replay_ended;

/* Of a test's schedules, for the share that end in a stop or a dead letter. */
static struct totals {
    int64_t schedules, stops, messages, letters;
} totals;

static const struct configuration *configure(int instance)
{
    return configuration_of("kafka: {brokers: kafka}\n"
                            "redis: {url: \"redis://node\"}\n"
                            "mysql: {url: \"mysql://user@mysql/shop\"}\n"
                            "write_behind:\n"
                            "  %s: [" TOPIC "]\n"
                            "  tables: [{table: rows}]\n"
                            "  wal_dir: \"%d\"\n"
                            "  keep_after_flush: %s\n"
                            "  flushers: 1\n"
                            "  flush_max_messages: 5\n"
                            "  takeover_after: 2s\n",
                            is_stream ? "streams" : "topics", instance,
                            allowed_faults & EXPIRY ? "0s" : "15m");
}

static void produce(int source)
{
    int number = message_count++;
    numbers[number] = number;
    sources[number] = is_stream ? 0 : source;
    const struct text value = {(const char *)&numbers[number], sizeof number};
    if (is_stream)
        redis_stream_add(number, value);
    else
        topic_produce(source, number, value);
}

static void produce_some(void)
{
    for (int count = pick_between(1, 3); count > 0; count--)
        produce(pick(PARTITIONS));
}

static void lose_tail(void)
{
    int source = is_stream ? 0 : pick(PARTITIONS);
    has_lost[source] = true;
    if (is_stream) {
        redis_stream_roll_back();
    } else if (chance(25)) {
        has_lost[1 - source] = true;
        topic_recreate();
    } else {
        topic_cut_short(source, NULL);
    }
}

static void expire_applied(int partition)
{
    const struct partition_log *log = &partition_logs[partition];
    int64_t until = log->oldest;
    const struct stored_source *stored = &stored_sources[partition];
    while (
        until < MIN(log->end, (int64_t)stored->checkpoint.major) &&
        (log->entries[until].number == NO_MESSAGE || stored_source_has(stored, log->entries[until].number)))
        until++;
    topic_expire(partition, until, NULL);
}

static void take_step(void)
{
    int choice = pick(100);
    if (choice < 50)
        produce_some();
    else if (choice < 70)
        instances_disturb();
    else if (choice < 82 && is_stream)
        redis_stream_take_snapshot();
    else if (choice < 75)
        group_rebalance();
    else if (choice >= 82 && choice < 88 && allowed_faults & LOST_TAILS)
        lose_tail();
    else if (choice >= 88 && choice < 96 && allowed_faults & FAILOVERS)
        database_take_snapshot();
    else if (choice >= 96 && allowed_faults & FAILOVERS)
        database_fail_over();
    else if (choice >= 96 && allowed_faults & EXPIRY && !is_stream)
        expire_applied(pick(PARTITIONS));
}

/* A stop counts only if it outlasts the faults. */
static bool has_stopped(size_t source)
{
    for (int instance = 0; time_now_ms > calm_ms && instance < INSTANCES; instance++) {
        const struct write_state *state = disk_user(instance);
        for (size_t i = 0; state && i < state->sources->len; i++) {
            const struct source *found = state->sources->pdata[i];
            if (found->stop_reason && source_index(found->name) == source)
                return true;
        }
    }
    return false;
}

static bool is_awaited(int number)
{
    return number != NO_MESSAGE && !stored_source_has(&stored_sources[sources[number]], number) &&
           !has_stopped((size_t)sources[number]);
}

/* A message that its source has and MySQL lacks, with nothing said of it. */
static int find_awaited_message(void)
{
    for (int i = stream_data.trimmed; is_stream && i < stream_data.count; i++) {
        int number = *(const int *)stream_data.entries[i].bytes;
        if (is_awaited(number))
            return number;
    }
    for (const struct partition_log *log = partition_logs; log < partition_logs + PARTITIONS; log++) {
        for (int64_t offset = log->oldest; offset < log->end; offset++) {
            if (is_awaited(log->entries[offset].number))
                return log->entries[offset].number;
        }
    }
    return NO_MESSAGE;
}

static bool is_at_rest(void)
{
    return find_awaited_message() == NO_MESSAGE;
}

/* What exit status 0 says, whether or not the source has stopped. */
static void check_flushed(int instance, const bool has_failed[SOURCES])
{
    for (int number = 0; number < message_count; number++) {
        bool may_be_dropped = allowed_faults & EXPIRY && is_stopped[sources[number]];
        if (disk_had_message(instance, number) && !has_failed[sources[number]] && !may_be_dropped &&
            !stored_source_has(&stored_sources[sources[number]], number))
            report_broken_promise("message %d was in a replayed WAL, and is neither a row nor a dead letter",
                                  number);
    }
}

/* As `wal replay` does, for each WAL. One may close another's gap. */
static void *replay_wals(void *unused)
{
    (void)unused;
    for (int round = 0; round < REPLAY_ROUNDS * INSTANCES; round++) {
        struct error error;
        if (round % INSTANCES == 0)
            memset(has_replay_failed, 0, sizeof has_replay_failed);
        trace("replays the WAL of %c", 'A' + round % INSTANCES);
        struct write_state *state =
            write_state_open(configure(round % INSTANCES), WRITE_MODE_REPLAY, NULL, &error);
        struct flushers *flushers = flushers_start(state);
        flushers_drain(flushers, time_now_ms + RECOVERY_LIMIT_MS);
        flushers_stop(flushers);
        bool has_failed[SOURCES] = {false};
        for (size_t i = 0; i < state->sources->len; i++) {
            const struct source *source = state->sources->pdata[i];
            has_failed[source_index(source->name)] = !source_is_flushed(source);
            has_replay_failed[source_index(source->name)] |= !source_is_flushed(source);
        }
        check_flushed(round % INSTANCES, has_failed);
        write_state_close(state);
    }
    has_replay_ended = true;
    return NULL;
}

static bool is_replay_over(void)
{
    return has_replay_ended;
}

/* A replay can't ask Redis, or Kafka for what has expired, whether a contested record is of the checkpoint's
 * log. */
static void check_letters(bool is_replayed)
{
    for (int number = 0; number < message_count; number++) {
        const struct outcome *outcome = &stored_sources[sources[number]].outcomes[number];
        bool may_be_doubted =
            is_replayed && (is_stream || allowed_faults & EXPIRY) && disks_had_contested(number);
        if (((outcome->letters > 0 && !may_be_doubted) || outcome->is_late) && !has_lost[sources[number]])
            report_broken_promise("message %d is late or a dead letter, although its source lost nothing",
                                  number);
        totals.letters += is_replayed ? outcome->letters : 0;
    }
}

static void check_wals(void)
{
    check_letters(false);
    has_replay_ended = false;
    this_process = ARENA_NEW(&schedule_arena, struct process, 1);
    take_server_down(SERVER_MYSQL, 0);
    fiber_start(replay_wals, NULL);
    g_assert_true(run_until(is_replay_over, INT32_MAX));
    check_letters(true);
    totals.messages += message_count;
}

static void begin_schedule(void)
{
    trace("faults %#x", allowed_faults);
    message_count = 0;
    memset(has_lost, 0, sizeof has_lost);
    memset(is_stopped, 0, sizeof is_stopped);
    database_begin();
    database_lose_replies(allowed_faults & LOST_REPLIES);
    disks_begin(allowed_faults & EXPIRY);
    redis_stream_begin();
    topic_begin(NULL);
    instances_begin("write_behind", configure);
}

static void end_schedule(void)
{
    instances_stop_all();
    check_wals();
    bool has_any_stopped = false;
    for (size_t i = 0; i < SOURCES; i++) {
        has_any_stopped |= is_stopped[i] || has_replay_failed[i];
        if ((is_stopped[i] || has_replay_failed[i]) && !has_lost[i])
            report_broken_promise("source %zu stopped, although it lost nothing", i);
    }
    totals.schedules++;
    totals.stops += has_any_stopped;
    disks_end();
    database_end();
}

static void take_steps(int count)
{
    for (int step = 0; step < count; step++) {
        take_step();
        run_for(chance(50) ? 0 : chance(90) ? pick(100) : pick(1500));
    }
}

static void recover(void)
{
    trace("the faults end");
    database_lose_replies(false);
    calm_ms = time_now_ms + CALMING_MS;
    for (int source = 0; source < SOURCES; source++)
        produce(source);
    instances_keep_running(pick_between(1, INSTANCES));
    if (!run_until(is_at_rest, RECOVERY_LIMIT_MS))
        report_broken_promise("message %d is skipped in silence", find_awaited_message());
    for (size_t i = 0; i < SOURCES; i++)
        is_stopped[i] = has_stopped(i);
    end_schedule();
}

static void run_schedule(void)
{
    allowed_faults = (unsigned)pick(ALL_FAULTS + 1);
    allowed_faults &= allowed_faults & FAILOVERS ? ~(unsigned)EXPIRY : ALL_FAULTS;
    begin_schedule();
    take_steps(STEPS);
    recover();
}

static void run_unseen_replacement(void)
{
    allowed_faults = (unsigned)pick(FIRST_OWN_FAULT << 1);
    is_stream = false;
    begin_schedule();
    take_steps(pick(STEPS / 3));
    has_lost[0] = has_lost[1] = true;
    topic_replace_unseen(produce_some);
    take_steps(pick(STEPS / 3));
    recover();
}

static void produce_for(int duration_ms)
{
    for (int64_t until_ms = time_now_ms + duration_ms; time_now_ms < until_ms; run_for(pick(300)))
        produce_some();
}

/* The first reader has long stopped listing what it applies. The next starts while MySQL is away, so it may
 * read new messages at places that the checkpoint has passed. Random faults seldom come to this. */
static void run_takeover_without_mysql(void)
{
    allowed_faults = 0;
    is_stream = chance(50);
    begin_schedule();
    produce_for(SETTLING_MS);
    redis_stream_take_snapshot();
    const struct partition_log committed = partition_logs[0];
    produce_for(pick(600));
    instances_stop_all();
    partition_logs[0].committed = committed.committed; /* as if the reader had died before its commit */
    partition_logs[0].metadata = committed.metadata;
    if (chance(80))
        lose_tail();
    produce_for(pick(200));
    take_server_down(SERVER_MYSQL, pick(SETTLING_MS));
    instances_keep_running(1);
    run_for(pick(2 * SETTLING_MS));
    end_schedule();
}

/* A worker that stopped, or doubted every write, would keep the promise too. */
static void simulate(bool of_streams)
{
    is_stream = of_streams;
    totals = (struct totals){0};
    run_schedules(run_schedule);
    print_message("%.1f%% of the schedules ended in a stop, and %.2f%% of the messages as dead letters\n",
                  100.0 * (double)totals.stops / (double)totals.schedules,
                  100.0 * (double)totals.letters / (double)totals.messages);
    assert_true(totals.stops <= 2 + totals.schedules / 4);
    assert_true(totals.letters <= 20 + totals.messages / 50);
}

static void every_write_of_a_topic_lands_once(void **state)
{
    (void)state;
    simulate(false);
}

static void every_write_of_a_stream_lands_once(void **state)
{
    (void)state;
    simulate(true);
}

static void a_write_that_only_a_wal_has_after_two_truncations_is_kept(void **state)
{
    (void)state;
    is_stream = false;
    run_rare_schedule(run_schedule, 42780);
}

static void a_new_write_below_the_checkpoint_is_not_taken_to_have_landed(void **state)
{
    (void)state;
    run_schedules_in_part(run_takeover_without_mysql, 10);
}

static void a_topic_that_is_replaced_unseen_skips_nothing_in_silence(void **state)
{
    (void)state;
    run_schedules_in_part(run_unseen_replacement, 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_write_of_a_topic_lands_once),
        cmocka_unit_test(every_write_of_a_stream_lands_once),
        cmocka_unit_test(a_new_write_below_the_checkpoint_is_not_taken_to_have_landed),
        cmocka_unit_test(a_topic_that_is_replaced_unseen_skips_nothing_in_silence),
        cmocka_unit_test(a_write_that_only_a_wal_has_after_two_truncations_is_kept)};
    cmocka_set_test_filter(g_getenv("ONLY"));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
