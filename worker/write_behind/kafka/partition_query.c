#include "worker/write_behind/kafka/partition_query.h"

#include "common/background.h"
#include "common/clock.h"
#include "common/fingerprint.h"
#include "common/kafka/hole_watch.h"
#include "common/kafka/query.h"
#include "worker/write_behind/wal/cursor.h"
#include "worker/write_behind/wal/source_name.h"

enum { MESSAGES_AT_ONCE = 1 << 18, LOOK_AHEAD_MS = 1000 };

struct query_runner {
    struct event_base *base;
    void (*answered)(void *context, const struct partition_query *query);
    void *context;
    struct background_job *job;
    atomic_bool is_cancelled;

    /* The job's thread owns these while it runs. */
    const char *group_id;
    const struct write_state *shared;
    struct notes first_messages;
    struct kafka_scan *scans[2]; /* by mode; opened when needed, and closed after each round */
    GArray *queries;
};

/* Returns false, with the query's reason, unless the item is a message, a marker, the end or a refusal. */
static bool next_item(struct kafka_scan *scan, struct partition_query *query, struct kafka_scan_item *item)
{
    kafka_scan_next(scan, item);
    return !kafka_scan_has_failed(item) || error_set(&query->reason, "%s", item->reason.message);
}

/* NULL on failure. */
static struct kafka_scan *open_scan(struct query_runner *runner, struct partition_query *query,
                                    enum kafka_scan_mode mode)
{
    if (!runner->scans[mode])
        runner->scans[mode] = kafka_scan_new(runner->shared->kafka, runner->group_id, mode,
                                             &runner->is_cancelled, &query->reason);
    return runner->scans[mode];
}

/* Starts a scan at the offset, and gets its first item. NULL on failure. */
static struct kafka_scan *look_at(struct query_runner *runner, struct partition_query *query, int64_t offset,
                                  struct kafka_scan_item *item)
{
    struct kafka_scan *scan = open_scan(runner, query, KAFKA_SCAN_COMMITTED);
    if (scan)
        kafka_scan_start(scan, query->topic, query->partition, offset);
    return scan && next_item(scan, query, item) ? scan : NULL;
}

/* The source's next record, with its body. */
static const struct wal_record *next_record(struct wal_cursor *cursor, const char *source)
{
    for (const struct wal_record *record; (record = wal_cursor_next(cursor));) {
        if (strcmp(record->source, source) == 0 && wal_cursor_load_body(cursor))
            return record;
    }
    wal_cursor_release(cursor);
    return NULL;
}

static void load_read_messages(struct query_runner *runner, const struct partition_query *query,
                               struct read_messages *read)
{
    g_autofree char *source = source_name_of_partition(query->topic, query->partition);
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, runner->shared->wal);
    for (const struct wal_record *record; (record = next_record(&cursor, source));)
        read_messages_add(read, record);
    read_messages_end(read, &query->head);
}

/* Whether the WAL has the same message at any offset, as when a topic is copied, a producer sends a batch
 * again, or an earlier log comes back. */
static bool was_read_elsewhere(struct query_runner *runner, const struct partition_query *query,
                               const rd_kafka_message_t *message)
{
    g_autofree char *source = source_name_of_partition(query->topic, query->partition);
    int64_t timestamp_ms = rd_kafka_message_timestamp(message, NULL);
    uint64_t content = fingerprint_of(0, 0, 0, (struct text){message->payload, message->len});
    bool is_found = false;
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, runner->shared->wal);
    for (const struct wal_record *record; (record = next_record(&cursor, source));) {
        struct source_message read;
        for (size_t next = 0; wal_format_next_message(record, &next, &read);)
            is_found |= read.timestamp_ms == timestamp_ms &&
                        fingerprint_of(0, 0, 0, (struct text){read.bytes, read.length}) == content;
    }
    return is_found;
}

/* The log's oldest message. */
struct oldest {
    int64_t offset;
    int64_t timestamp_ms;
};

/* A copy of the topic with other offsets shares no message with it either. Where the WAL can't rule that out,
 * the dates must. They are the producers' choice, so they only ever stop a partition. An operator's
 * checkpoint has none. */
static bool may_be_copy(const struct partition_query *query, struct oldest oldest)
{
    return query->head.timestamp_ms <= 0 || oldest.timestamp_ms <= query->head.timestamp_ms;
}

/* Without the WAL, only a log whose oldest message has changed is known to be wholly unread. */
static enum query_answer compare_first_messages(struct query_runner *runner, struct partition_query *query,
                                                struct oldest oldest)
{
    g_autofree char *name = notes_name_first_message(query->topic, query->partition, query->head.epoch);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    g_autoptr(GHashTable) found = position_table_new();
    g_ptr_array_add(names, name);
    if (may_be_copy(query, oldest))
        return ANSWER_UNPROVEN;
    if (!notes_store(&runner->first_messages).read(&runner->first_messages, names, found, &query->reason))
        return ANSWER_NONE;
    const struct log_position *first = g_hash_table_lookup(found, name);
    if (!first || oldest.offset > log_position_last_offset(*first))
        return ANSWER_UNPROVEN;
    struct kafka_scan_item item;
    if (!look_at(runner, query, log_position_last_offset(*first), &item))
        return ANSWER_NONE;
    query->position = (struct log_position){0};
    bool is_same = item.kind == KAFKA_FETCHED_MESSAGE &&
                   kafka_message_position(item.message).fingerprint == first->fingerprint;
    return is_same ? ANSWER_UNPROVEN : ANSWER_FORKED;
}

/* Compares the log with one stretch of the WAL. There is no answer yet if it sets `*lies_earlier`. */
static enum query_answer compare(struct query_runner *runner, struct partition_query *query,
                                 struct oldest oldest, const struct read_messages *read, bool *lies_earlier)
{
    struct fork_search search;
    int64_t head = (int64_t)query->head.major, from = fork_search_begin(&search, read, head, oldest.offset);
    struct kafka_scan_item item;
    struct kafka_scan *scan = look_at(runner, query, from, &item);
    enum fork_verdict verdict = FORK_UNDECIDED;
    while (scan && verdict == FORK_UNDECIDED) {
        verdict = item.kind == KAFKA_FETCHED_MESSAGE
                      ? fork_search_on_message(&search, kafka_message_position(item.message))
                  : item.kind == KAFKA_FETCHED_END ? fork_search_on_end(&search, item.offset)
                                                   : FORK_EARLIER;
        if (verdict == FORK_UNDECIDED && !next_item(scan, query, &item))
            return ANSWER_NONE;
    }
    *lies_earlier = verdict == FORK_EARLIER;
    query->position = search.shared;
    if (verdict == FORK_NONE) {
        log_position_pass(&query->position, head);
        return ANSWER_UNCHANGED;
    }
    if (verdict != FORK_FOUND)
        return verdict == FORK_SHORT ? ANSWER_SHORT : ANSWER_NONE;
    bool is_partly_known = search.shared.offset == 0 && read->from > 0;
    return (is_partly_known && may_be_copy(query, oldest)) || was_read_elsewhere(runner, query, item.message)
               ? ANSWER_UNPROVEN
               : ANSWER_FORKED;
}

/* Sets `until` to the offset of the log's first message that is in this stretch of the WAL, or to -1. */
static bool find_first_shared(struct query_runner *runner, struct partition_query *query, int64_t from,
                              const struct read_messages *read, bool *follows_unread)
{
    struct kafka_scan_item item;
    struct kafka_scan *scan = look_at(runner, query, from, &item);
    int64_t below = MIN(read->below, (int64_t)query->head.major);
    query->until = -1;
    while (scan && item.kind == KAFKA_FETCHED_MESSAGE && item.offset < below) {
        if (read_messages_has(read, kafka_message_position(item.message))) {
            query->until = item.offset;
            break;
        }
        *follows_unread = true;
        if (!next_item(scan, query, &item))
            return false;
    }
    return scan;
}

/* Logs share no message after one that differs, unless the reading passed from one into the other. UNCHANGED
 * means that it didn't. */
static enum query_answer find_skip(struct query_runner *runner, struct partition_query *query, int64_t oldest)
{
    query->position = (struct log_position){.offset = oldest};
    for (int64_t below = INT64_MAX;;) {
        struct read_messages read;
        read_messages_init(&read, below, MESSAGES_AT_ONCE);
        load_read_messages(runner, query, &read);
        bool follows_unread = false;
        bool is_answered = find_first_shared(runner, query, MAX(oldest, read.from), &read, &follows_unread);
        read_messages_clear(&read);
        if (!is_answered)
            return ANSWER_NONE;
        if (follows_unread && query->until >= 0)
            return query->may_have_skipped ? ANSWER_SKIPPED : ANSWER_UNPROVEN;
        if (read.from <= oldest || !read.is_cut || read.from + 1 >= below) {
            /* A WAL that has them all read them off the checkpoint's path. */
            query->until = read.from > oldest ? read.from : (int64_t)query->head.major;
            return query->may_have_skipped ? ANSWER_SKIPPED_SOME : ANSWER_UNCHANGED;
        }
        below = read.from + 1;
    }
}

static enum query_answer find_fork(struct query_runner *runner, struct partition_query *query)
{
    struct kafka_scan_item item;
    if (!look_at(runner, query, RD_KAFKA_OFFSET_BEGINNING, &item))
        return ANSWER_NONE;
    if (item.kind == KAFKA_FETCHED_END) {
        bool is_short = item.offset < (int64_t)query->head.major;
        query->position = (struct log_position){.offset = MIN(item.offset, (int64_t)query->head.major)};
        return is_short ? ANSWER_SHORT : ANSWER_UNCHANGED;
    }
    if (item.kind != KAFKA_FETCHED_MESSAGE) {
        error_write(&query->reason, "%s", item.reason.message);
        return ANSWER_NONE;
    }
    const struct oldest oldest = {item.offset, rd_kafka_message_timestamp(item.message, NULL)};
    enum query_answer skip = find_skip(runner, query, oldest.offset);
    if (skip != ANSWER_UNCHANGED)
        return skip;
    for (int64_t below = INT64_MAX; below > 0;) {
        struct read_messages read;
        read_messages_init(&read, below, MESSAGES_AT_ONCE);
        load_read_messages(runner, query, &read);
        bool lies_earlier = false;
        enum query_answer answer = compare(runner, query, oldest, &read, &lies_earlier);
        below = read.is_cut && read.from + 1 < below ? read.from + 1 : 0;
        read_messages_clear(&read);
        if (!lies_earlier)
            return answer;
    }
    return compare_first_messages(runner, query, oldest);
}

/* Where the topic may be compacted, it looks on beyond the hole for a while, since each look is costly to
 * begin. */
static enum query_answer inspect_hole(struct query_runner *runner, struct partition_query *query)
{
    struct kafka_scan *scan = open_scan(runner, query, KAFKA_SCAN_EVERYTHING);
    if (!scan)
        return ANSWER_NONE;
    enum compaction compaction = kafka_query_compaction(kafka_scan_fetcher(scan)->client, query->topic);
    int64_t deadline_ms = compaction == COMPACTION_OFF ? 0 : clock_monotonic_ms() + LOOK_AHEAD_MS;
    int64_t next = (int64_t)query->head.major;
    struct kafka_scan_item item = {0};
    if (!hole_inspect(scan, query->topic, query->partition, &next, query->until, deadline_ms, &item)) {
        query->reason = item.reason;
        return ANSWER_NONE;
    }
    if (next < query->until)
        return ANSWER_REMOVED;
    query->until = compaction == COMPACTION_OFF ? INT64_MAX : next;
    bool is_at_end = item.kind == KAFKA_FETCHED_END && item.offset == next;
    return compaction == COMPACTION_HIDDEN && is_at_end ? ANSWER_EMPTY_AT_END : ANSWER_EMPTY;
}

/* The head is compared afterwards, which shows that the oldest message was of the same log. */
static bool find_first_message(struct query_runner *runner, struct partition_query *query)
{
    struct kafka_scan_item item;
    struct kafka_scan *scan = look_at(runner, query, RD_KAFKA_OFFSET_BEGINNING, &item);
    if (!scan || item.kind != KAFKA_FETCHED_MESSAGE)
        return false;
    query->position = kafka_message_position(item.message);
    bool is_same_log = false;
    return kafka_scan_find(scan, query->topic, query->partition, log_position_of(&query->head), &is_same_log,
                           &query->reason) &&
           is_same_log;
}

static void note_first_messages(struct query_runner *runner, struct partition_query *queries, size_t count)
{
    const struct position_store store = notes_store(&runner->first_messages);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(
            names, notes_name_first_message(queries[i].topic, queries[i].partition, queries[i].head.epoch));
    g_autoptr(GHashTable) stored = position_table_new();
    g_autoptr(GHashTable) added = position_table_new();
    struct error error;
    if (!store.read(store.context, names, stored, &error))
        return;
    for (size_t i = 0; i < count; i++) {
        struct partition_query *query = &queries[i];
        if (!query->replaces && g_hash_table_contains(stored, names->pdata[i]))
            query->answer = ANSWER_DONE;
        else if (query->position.fingerprint != 0 || find_first_message(runner, query))
            position_table_set(added, names->pdata[i], query->position);
    }
    if (g_hash_table_size(added) == 0 || !store.write(store.context, added, &error))
        return;
    for (size_t i = 0; i < count; i++) {
        if (g_hash_table_contains(added, names->pdata[i]))
            queries[i].answer = ANSWER_DONE;
    }
}

static void answer_all(void *context)
{
    struct query_runner *runner = context;
    struct partition_query *queries = (struct partition_query *)runner->queries->data;
    size_t count = runner->queries->len;
    if (queries->kind == QUERY_FIRST_MESSAGE) {
        note_first_messages(runner, queries, count);
    } else {
        for (struct partition_query *query = queries; query < queries + count; query++)
            query->answer =
                query->kind == QUERY_FORK ? find_fork(runner, query) : inspect_hole(runner, query);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(runner->scans); i++)
        g_clear_pointer(&runner->scans[i], kafka_scan_free);
}

static void clear_query(void *query)
{
    g_free(((struct partition_query *)query)->topic);
}

struct query_runner *query_runner_new(struct event_base *base, const char *group_id,
                                      struct write_state *shared,
                                      void (*answered)(void *context, const struct partition_query *query),
                                      void *context)
{
    struct query_runner *runner = g_new(struct query_runner, 1);
    *runner = (struct query_runner){
        .base = base,
        .answered = answered,
        .context = context,
        .group_id = group_id,
        .shared = shared,
        .first_messages = {mysql_connection_new(shared->mysql), NOTES_OF_FIRST_MESSAGES,
                           shared->mode == WRITE_MODE_DRY_RUN},
        .queries = g_array_new(false, false, sizeof(struct partition_query)),
    };
    g_array_set_clear_func(runner->queries, clear_query);
    return runner;
}

void query_runner_free(struct query_runner *runner)
{
    if (!runner)
        return;
    runner->is_cancelled = true;
    mysql_connection_interrupt(runner->first_messages.connection);
    background_join(runner->job);
    mysql_connection_free(runner->first_messages.connection);
    g_array_unref(runner->queries);
    g_free(runner);
}

bool query_runner_is_busy(const struct query_runner *runner)
{
    return runner->job;
}

void query_runner_add(struct query_runner *runner, struct partition_query query)
{
    query.topic = g_strdup(query.topic);
    g_array_append_val(runner->queries, query);
}

static void report(void *context)
{
    struct query_runner *runner = context;
    for (unsigned i = 0; i < runner->queries->len; i++)
        runner->answered(runner->context, &g_array_index(runner->queries, struct partition_query, i));
    g_array_set_size(runner->queries, 0);
    runner->job = NULL;
}

void query_runner_start(struct query_runner *runner)
{
    if (runner->queries->len > 0 && !runner->job)
        runner->job = background_start(runner->base, answer_all, report, runner);
}
