#include <inttypes.h>

#include "common/kafka/fetcher.h"
#include "common/kafka/offsets.h"
#include "common/kafka/scan.h"
#include "worker/cli/commands/dead_letters/page.h"
#include "worker/cli/commands/dead_letters/settled.h"
#include "worker/config/invalidate_settings.h"

enum { KAFKA_TIMEOUT_MS = 15 * 1000 };

/* Reads one partition of the dead-letter topic at a time. */
struct topic_walk {
    struct letter_job *job;
    rd_kafka_t *client;
    const char *topic;
    int32_t partition;
    GArray *settled;
    struct letter_page page;
    bool has_met_damage;
    struct error *error;
};

static bool check(struct topic_walk *walk, rd_kafka_resp_err_t failure, const char *action)
{
    return !failure ||
           error_set(walk->error, "cannot %s %s: %s", action, walk->topic, rd_kafka_err2str(failure));
}

static rd_kafka_topic_partition_list_t *list_partition(struct topic_walk *walk, int64_t offset)
{
    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(list, walk->topic, walk->partition)->offset = offset;
    ARENA_ADOPT(&walk->page.arena, list, rd_kafka_topic_partition_list_destroy);
    return list;
}

static bool save_settled(struct topic_walk *walk)
{
    g_autoptr(GString) note = g_string_new(NULL);
    rd_kafka_topic_partition_list_t *commit = list_partition(walk, 0);
    bool is_whole = settled_format(walk->settled, &commit->elems[0].offset, note);
    commit->elems[0].metadata = strdup(note->str); /* librdkafka frees it */
    commit->elems[0].metadata_size = note->len;
    if (!check(walk, rd_kafka_commit(walk->client, commit, false), "note what was done in the group") ||
        !check(walk, commit->elems[0].err, "note what was done in the group"))
        return false;
    return is_whole ||
           error_set(walk->error, "too many kept letters lie between those that are done, so the last "
                                  "ones will be listed again; retry or drop the oldest first");
}

static bool finish_page(struct topic_walk *walk)
{
    if (!letter_page_flush(&walk->page, walk->error))
        return false;
    bool has_changes = false;
    for (unsigned i = 0; i < walk->page.letters->len; i++) {
        const struct paged_letter *entry = &g_array_index(walk->page.letters, struct paged_letter, i);
        if (!paged_letter_is_done(entry))
            continue;
        settled_add(walk->settled, entry->offset, entry->offset + 1);
        has_changes = true;
    }
    if (has_changes && !walk->job->is_dry_run && !save_settled(walk))
        return false;
    letter_page_report(&walk->page);
    return true;
}

/* "" if the record has no such header. */
static const char *read_header(struct topic_walk *walk, const rd_kafka_message_t *record, const char *name)
{
    rd_kafka_headers_t *headers;
    const void *value;
    size_t size;
    if (rd_kafka_message_headers(record, &headers) || rd_kafka_header_get_last(headers, name, &value, &size))
        return "";
    return arena_copy(&walk->page.arena, (struct text){value, size}).data;
}

static struct text keep_bytes(struct topic_walk *walk, const void *data, size_t size)
{
    return data ? arena_copy(&walk->page.arena, (struct text){data, size}) : (struct text){0};
}

static void take_record(struct topic_walk *walk, const rd_kafka_message_t *record)
{
    const char *topic = read_header(walk, record, "cachewarden-topic");
    struct paged_letter entry = {
        .offset = record->offset,
        .letter = {
            .half = "invalidate",
            .id = arena_format(&walk->page.arena, "%d:%" PRId64, record->partition, record->offset),
            .source = arena_format(&walk->page.arena, "kafka:%s:%s", topic,
                                   read_header(walk, record, "cachewarden-partition")),
            .position = read_header(walk, record, "cachewarden-offset"),
            .table = "",
            .reason = read_header(walk, record, "cachewarden-reason"),
            .failed_ms = MAX(rd_kafka_message_timestamp(record, NULL), 0),
            .is_cut = *read_header(walk, record, "cachewarden-truncated"),
            .moves_key = kafka_message_moves_key(record),
        }};
    if (!letter_job_choose(walk->job, &entry.letter))
        return;
    entry.letter.key = keep_bytes(walk, record->key, record->key_len);
    entry.letter.message = keep_bytes(walk, record->payload, record->len);
    letter_page_add(&walk->page, entry, read_header(walk, record, "cachewarden-format"), topic,
                    read_header(walk, record, "cachewarden-effect"));
}

/* A damaged letter could name another key. Those after its batch are still read. */
static bool pass_damage(struct topic_walk *walk, int64_t *next)
{
    static const atomic_bool is_cancelled;
    int64_t first = *next;
    struct kafka_scan *scan = kafka_scan_new(walk->job->configuration->kafka, walk->topic,
                                             KAFKA_SCAN_COMMITTED, &is_cancelled, walk->error);
    bool is_passed =
        scan && kafka_scan_past_unreadable(scan, walk->topic, walk->partition, next, walk->error);
    kafka_scan_free(scan);
    if (!is_passed)
        return false;
    if (*next == first)
        return check(walk, RD_KAFKA_RESP_ERR__BAD_MSG, "read");
    log_error("the dead letters %d:%" PRId64 " to %d:%" PRId64 " are in a damaged batch", walk->partition,
              first, walk->partition, *next - 1);
    walk->has_met_damage = true;
    return check(walk, rd_kafka_assign(walk->client, list_partition(walk, *next)), "read");
}

static bool read_records(struct topic_walk *walk, int64_t next, int64_t end)
{
    if (next < end && !check(walk, rd_kafka_assign(walk->client, list_partition(walk, next)), "read"))
        return false;
    while (next < end && !letter_job_is_full(walk->job)) {
        rd_kafka_message_t *record = rd_kafka_consumer_poll(walk->client, KAFKA_TIMEOUT_MS);
        if (!record)
            return check(walk, RD_KAFKA_RESP_ERR__TIMED_OUT, "read");
        rd_kafka_resp_err_t failure = record->err;
        if (record->partition == walk->partition && (!failure || failure == RD_KAFKA_RESP_ERR__PARTITION_EOF))
            next = failure ? end : record->offset + 1;
        if (!failure && record->offset < end && !settled_contains(walk->settled, record->offset))
            take_record(walk, record);
        rd_kafka_message_destroy(record);
        bool goes_on = failure == RD_KAFKA_RESP_ERR__BAD_MSG
                           ? pass_damage(walk, &next)
                           : failure == RD_KAFKA_RESP_ERR__PARTITION_EOF || check(walk, failure, "read");
        if (!goes_on)
            return false;
        if (letter_page_is_full(&walk->page) && !finish_page(walk))
            return false;
    }
    return finish_page(walk);
}

static bool process_partition(struct topic_walk *walk, struct kafka_offsets *offsets, struct arena *arena)
{
    const struct offset_range present = {offsets->oldest, offsets->end};
    offsets->questions = KAFKA_ASK_COMMIT;
    if (!kafka_offsets_ask(walk->client, offsets, 1, arena, walk->error))
        return false;
    g_autoptr(GArray) settled =
        settled_of_partition(offsets->committed, text_from(offsets->metadata), present);
    walk->partition = offsets->partition;
    walk->settled = settled;
    return read_records(walk, g_array_index(settled, struct offset_range, 0).end, present.end);
}

static bool process_topic(struct topic_walk *walk)
{
    AUTO_ARENA(arena);
    size_t count = 0;
    struct kafka_offsets *all = kafka_offsets_of_topics(
        walk->client, (struct string_list){&walk->topic, 1},
        (struct kafka_offsets){.questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END}, &count, &arena, walk->error);
    for (size_t i = 0; i < count; i++) {
        if (!all[i].is_answered || (all[i].oldest < all[i].end && !process_partition(walk, &all[i], &arena)))
            return false;
    }
    return all && (!walk->has_met_damage || error_set(walk->error,
                                                      "some of %s can't be read; `cachewarden replay "
                                                      "--since` makes the deletes of its messages again",
                                                      walk->topic));
}

bool topic_letters_process(struct letter_job *job, struct error *error)
{
    AUTO_ARENA(arena);
    const char *topic = invalidate_dead_letter_topic(job->configuration, &arena);
    const char *const properties[] = {"group.id",
                                      topic,
                                      "enable.auto.commit",
                                      "false",
                                      "check.crcs",
                                      "true",
                                      "enable.partition.eof",
                                      "true",
                                      "auto.offset.reset",
                                      "earliest",
                                      "fetch.wait.max.ms",
                                      "10",
                                      NULL};
    struct topic_walk walk = {
        .job = job,
        .client =
            kafka_open(RD_KAFKA_CONSUMER,
                       kafka_configure(job->configuration->kafka, RD_KAFKA_CONSUMER, properties), error),
        .topic = topic,
        .page = letter_page_make(job),
        .error = error,
    };
    bool succeeded = walk.client && process_topic(&walk);
    letter_page_clear(&walk.page);
    g_clear_pointer(&walk.client, rd_kafka_destroy);
    return succeeded;
}
