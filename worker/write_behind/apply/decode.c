#include "worker/write_behind/apply/decode.h"

#include "common/clock.h"
#include "common/thread.h"
#include "worker/write_behind/apply/ids.h"

enum { LARGE_MESSAGE_BYTES = 256 * 1024 };

struct write_decoding {
    struct write_decoder *decoder;
    struct write_batch *batch;
    struct decode_options options;
    size_t largest_shared; /* a larger message gets its own statements */
    size_t first_waiting;  /* the record count if none waits for an ALTER */
    const char *waiting_reason;
    GArray *writes;

    /* The record in hand. */
    size_t index;
    struct write_message message;
    const struct table_lookup **lookups;
    struct arena arena;
};

/* Room for the record's writes, which replace any that it had. */
static struct write *place_writes(struct write_decoding *decoding, size_t count)
{
    g_array_set_size(decoding->writes, (unsigned)(decoding->batch->count + count));
    return &g_array_index(decoding->writes, struct write, decoding->batch->count);
}

/* A message that is settled here has one write, with no table. */
static const char *refuse(struct write_decoding *decoding, const char *table_name, const char *reason)
{
    reason = arena_copy(decoding->batch->arena, text_from(reason)).data;
    *place_writes(decoding, 1) =
        (struct write){.table_name = table_name, .outcome = OUTCOME_REFUSED, .reason = reason};
    return reason;
}

static const char *refuse_item(struct write_decoding *decoding, size_t item, const char *problem)
{
    struct error reason;
    const char *table_name = decoding->lookups[item]->name;
    error_write(&reason, "%s", problem);
    write_message_blame(&reason, item, decoding->message.count, text_from(table_name));
    return refuse(decoding, table_name, reason.message);
}

/* Decoding goes on past a waiting record, so that all the names that the batch misses wait side by side. */
static void wait_or_refuse(struct write_decoding *decoding, size_t item, const char *problem)
{
    const char *reason = refuse_item(decoding, item, problem);
    if (schema_wait_left_ms(&decoding->decoder->waits, problem, decoding->options.schema_wait_ms,
                            clock_monotonic_ms()) > 0 &&
        decoding->index < decoding->first_waiting) {
        decoding->first_waiting = decoding->index;
        decoding->waiting_reason = reason;
    }
}

/* Steps and extremes commute, an insert fails rather than replace a row, and a version protects itself. */
static bool may_replace_newer(const struct write *write)
{
    if (write->op == WRITE_INSERT || write->version)
        return false;
    for (size_t i = write->table->key_count; i < write->cell_count; i++) {
        if (write->cells[i].change == WRITE_SET)
            return true;
    }
    return write->op == WRITE_DELETE;
}

/* A write that is sure to be refused stands for its group, unless trying the earlier ones would show. */
static void reduce_to_misfit(struct write_decoding *decoding, struct write *first)
{
    struct write *write = first;
    bool must_be_tried = false;
    for (; !write->misfit && write->writes_after > 0; write++)
        must_be_tried |= write_outlasts_rollback(write);
    if (!write->misfit || first->writes_after == 0)
        return;
    first->goes_alone |= must_be_tried;
    if (must_be_tried)
        return;
    struct write misfit = *write;
    misfit.misfit = refuse_item(decoding, write->writes_before, write->misfit);
    misfit.writes_before = misfit.writes_after = 0;
    *place_writes(decoding, 1) = misfit;
}

static void bind_message(struct write_decoding *decoding)
{
    struct write_batch *batch = decoding->batch;
    const struct write_record *record = &batch->records[decoding->index];
    const struct write_message *message = &decoding->message;
    struct write *writes = place_writes(decoding, message->count);
    bool may_replace = false;
    for (size_t i = 0; i < message->count; i++) {
        struct error error;
        struct write *write = &writes[i];
        enum write_binding binding = write_bind(write, &message->items[i], decoding->lookups[i]->table,
                                                &batch->zones, batch->arena, &error);
        if (binding == WRITE_UNKNOWN_COLUMN)
            wait_or_refuse(decoding, i, error.message);
        else if (binding == WRITE_INVALID)
            refuse_item(decoding, i, error.message);
        if (binding != WRITE_BOUND)
            return;
        write->table_name = decoding->lookups[i]->name;
        write->writes_before = (uint16_t)i;
        write->writes_after = (uint16_t)(message->count - 1 - i);
        write->goes_alone |= record->message.size > decoding->largest_shared;
        batch->has_versioned_deletes |= write->op == WRITE_DELETE && write->version;
        may_replace |= (record->is_late || decoding->options.spares_newer) && may_replace_newer(write);
    }
    if (may_replace && record->is_late) {
        refuse(decoding, writes->table_name,
               "it never landed, because its source lost it and later writes went first; "
               "applying it now could replace a newer value");
    } else if (may_replace) {
        *place_writes(decoding, 1) = (struct write){.outcome = OUTCOME_STALE};
    } else {
        struct write_id *id = message->id.size > 0 ? ids_find(batch, writes, message) : NULL;
        reduce_to_misfit(decoding, writes);
        writes->id = id;
        if (message->receipt.size > 0)
            ids_add_receipt(batch, message->receipt);
    }
}

/* Returns false if that has made it a dead letter. */
static bool parse_record(struct write_decoding *decoding, struct json_parser *parser)
{
    const struct write_record *record = &decoding->batch->records[decoding->index];
    struct error error;
    if (write_message_parse(parser, record->message, &decoding->message, &decoding->arena, &error) &&
        !record->refusal)
        return true;
    /* An invalid name may be too long for the dead letter's column. */
    const char *table = arena_copy(decoding->batch->arena, decoding->message.table).data;
    refuse(decoding, g_utf8_strlen(table, -1) <= 2 * WRITE_MESSAGE_LONGEST_NAME + 1 ? table : NULL,
           record->refusal ? record->refusal : error.message);
    return false;
}

/* A parse can take twenty times the message's size, so only one large message in the process is parsed at a
 * time. Looking up its tables may wait for MySQL, and is done between two parses: the first keeps their
 * names.
 */
static bool parse_large_record(struct write_decoding *decoding, bool has_tables)
{
    static GMutex turn;
    MUTEX_HOLD(&turn);
    struct json_parser *parser = json_parser_new();
    bool is_parsed = parse_record(decoding, parser);
    if (is_parsed && has_tables)
        bind_message(decoding);
    for (size_t i = 0; is_parsed && i < decoding->message.count; i++)
        decoding->message.items[i].table = arena_copy(&decoding->arena, decoding->message.items[i].table);
    json_parser_free(parser);
    return is_parsed;
}

static bool decode_record(struct write_decoding *decoding)
{
    struct write_batch *batch = decoding->batch;
    bool is_large = batch->records[decoding->index].message.size > LARGE_MESSAGE_BYTES;
    if (is_large ? !parse_large_record(decoding, false) : !parse_record(decoding, decoding->decoder->parser))
        return true;
    decoding->lookups = ARENA_NEW(&decoding->arena, const struct table_lookup *, decoding->message.count);
    for (size_t i = 0; i < decoding->message.count; i++) {
        const struct table_lookup *lookup = decoding->lookups[i] = tables_find(
            decoding->decoder->tables, batch->sql_batch.connection, decoding->message.items[i].table);
        if (lookup->state == TABLE_FAILED)
            return error_set(batch->error, "%s", lookup->problem) ||
                   write_batch_fail(batch, lookup->failure, MIN(decoding->index, decoding->first_waiting));
        if (lookup->state == TABLE_REFUSED)
            refuse_item(decoding, i, lookup->problem);
        else if (lookup->state == TABLE_ABSENT)
            wait_or_refuse(decoding, i, lookup->problem);
        if (lookup->state != TABLE_READY)
            return true;
    }
    if (is_large)
        parse_large_record(decoding, true);
    else
        bind_message(decoding);
    return true;
}

static bool decode_records(struct write_decoding *decoding)
{
    struct write_batch *batch = decoding->batch;
    size_t start_bytes = batch->arena->reserved;
    for (; decoding->index < batch->record_count; decoding->index++) {
        size_t further_writes = batch->count - decoding->index;
        if (batch->arena->reserved - start_bytes + further_writes * sizeof(struct write) +
                tables_transaction_bytes(decoding->decoder->tables) >=
            decoding->options.most_bytes)
            break;
        arena_reset(&decoding->arena);
        if (!decode_record(decoding))
            return false;
        for (; batch->count < decoding->writes->len; batch->count++)
            g_array_index(decoding->writes, struct write, batch->count).record = (unsigned)decoding->index;
    }
    if (!decoding->waiting_reason) {
        batch->record_count = decoding->index;
        return true;
    }
    error_write(batch->error, "%s; waiting up to %g s (schema_wait) for that to change",
                decoding->waiting_reason, (double)decoding->options.schema_wait_ms / 1000);
    write_batch_fail(batch, MYSQL_FAILURE_MISSING, decoding->first_waiting);
    batch->result.waits_for_schema = true;
    return false;
}

bool write_decode(struct write_decoder *decoder, struct write_batch *batch, struct decode_options options)
{
    struct write_decoding decoding = {
        .decoder = decoder,
        .batch = batch,
        .options = options,
        .largest_shared = sql_batch_statement_budget(&batch->sql_batch) / 2,
        .first_waiting = batch->record_count,
        .writes =
            ARENA_ADOPT(batch->arena,
                        g_array_sized_new(false, false, sizeof(struct write), (unsigned)batch->record_count),
                        g_array_unref),
    };
    ids_note_backlog(batch);
    bool is_decoded = decode_records(&decoding);
    batch->writes = (struct write *)(void *)decoding.writes->data;
    arena_free(&decoding.arena);
    return is_decoded;
}
