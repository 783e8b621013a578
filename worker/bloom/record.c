#include "worker/bloom/record.h"

#include "common/embed.h"
#include "worker/bloom/column.h"

EMBED_TEXT(keep_lua, "worker/bloom/keep.lua");
EMBED_TEXT(bloom_lua, "client/scripts/bloom.lua");

/* Each keeps one script call to a few milliseconds. */
enum { ADDED_AT_ONCE = 200, MERGED_AT_ONCE = 128, DROPPED_AT_ONCE = 2000, MOST_WORDS = 20 };

void bloom_record_init(struct bloom_record *record, const struct bloom_filter *filter,
                       struct redis_client *redis)
{
    *record = (struct bloom_record){.filter = filter, .redis = redis, .token = lease_token_new()};
    redis_script_init(&record->keep_script, keep_lua);
    redis_script_init(&record->add_script, bloom_lua);
}

void bloom_record_clear(struct bloom_record *record)
{
    redis_batch_free(&record->redis_batch);
    arena_free(&record->arena);
}

/* The text lasts until the end of the next call of the script. */
static struct text number(struct bloom_record *record, int64_t value)
{
    return redis_batch_number(&record->redis_batch, value);
}

static struct text id_text(struct bloom_record *record, uint64_t id)
{
    return text_from(arena_format(&record->redis_batch.arena, "%" G_GUINT64_FORMAT, id));
}

static struct text layer_text(struct bloom_record *record, struct bloom_layer layer)
{
    return text_from(arena_format(&record->redis_batch.arena, "%c %" G_GINT64_FORMAT " %d", layer.letter,
                                  layer.shape.blocks, layer.shape.hashes));
}

static struct bloom_layer read_layer(const char *text)
{
    struct bloom_layer layer = {.letter = text[0]};
    char *end;
    if (layer.letter) {
        layer.shape.blocks = g_ascii_strtoll(text + 1, &end, 10);
        layer.shape.hashes = (int)g_ascii_strtoll(end, NULL, 10);
    }
    return layer;
}

static bool call(struct bloom_record *record, const char *action, struct redis_command arguments,
                 struct error *error)
{
    struct text words[MOST_WORDS] = {text_from(action), text_from(record->token.digits),
                                     number(record, 2 * record->filter->most_lag_ms),
                                     number(record, record->serial++)};
    g_assert(4 + arguments.count <= MOST_WORDS);
    for (size_t i = 0; i < arguments.count; i++)
        words[4 + i] = arguments.words[i];
    redis_batch_add_script(&record->redis_batch, &record->keep_script, record->filter->key,
                           (struct redis_command){words, 4 + arguments.count});
    return redis_batch_run(&record->redis_batch, record->redis, error);
}

/* Adds carry no serial, so they count only if the connection that carried them has lasted. */
static bool change(struct bloom_record *record, const char *action, struct redis_command arguments,
                   struct error *error)
{
    bool is_changed = redis_client_epoch(record->redis) == record->epoch
                          ? call(record, action, arguments, error)
                          : error_set(error, "the connection to Redis has changed");
    int64_t now_ms = is_changed ? redis_batch_integer(&record->redis_batch, 0, 0) : 0;
    redis_batch_reset(&record->redis_batch);
    record->now_ms = now_ms ? now_ms : record->now_ms;
    return is_changed &&
           (now_ms ||
            error_set(error,
                      "the filter was evicted, rolled back, moved, or taken over by another instance"));
}

static const char *state_text(struct bloom_record *record, const redisReply *state, size_t index)
{
    return arena_copy(&record->arena, redis_reply_text(state->element[index])).data;
}

static int64_t state_number(struct bloom_record *record, const redisReply *state, size_t index)
{
    return g_ascii_strtoll(state_text(record, state, index), NULL, 10);
}

bool bloom_record_claim(struct bloom_record *record, bool *is_ours, struct error *error)
{
    bool is_answered = call(record, "claim",
                            REDIS_COMMAND(number(record, record->filter->longest_write_ms), TEXT("live"),
                                          TEXT("spare_blocks"), TEXT("definition"), TEXT("positions"),
                                          TEXT("built_at"), TEXT("caught_up_at"), TEXT("quiet_until"),
                                          TEXT("room"), TEXT("new_above"), TEXT("feed"), TEXT("feed_at")),
                            error);
    const redisReply *state = redis_batch_reply(&record->redis_batch, 0);
    *is_ours = is_answered && redis_reply_is_array(state, 12);
    if (*is_ours) {
        arena_reset(&record->arena);
        record->epoch = redis_client_epoch(record->redis);
        record->now_ms = state->element[0]->integer;
        record->live = read_layer(state_text(record, state, 1));
        record->building = (struct bloom_layer){0};
        record->spare_blocks = state_number(record, state, 2);
        record->definition = state_text(record, state, 3);
        record->positions = state_text(record, state, 4);
        record->built_at_ms = state_number(record, state, 5);
        record->caught_up_at_ms = state_number(record, state, 6);
        record->quiet_until_ms = state_number(record, state, 7);
        record->room = state_number(record, state, 8);
        record->new_above = bloom_id_of(redis_reply_text(state->element[9]));
        /* A keeper of release 0.1 moves on without it. */
        bool has_feed = state_number(record, state, 11) == record->caught_up_at_ms;
        record->feed = feed_record_parse(has_feed ? state_text(record, state, 10) : "");
    }
    redis_batch_reset(&record->redis_batch);
    return is_answered;
}

bool bloom_record_resign(struct bloom_record *record, struct error *error)
{
    return change(record, "resign", (struct redis_command){0}, error);
}

bool bloom_record_reset(struct bloom_record *record, struct error *error)
{
    record->live = record->building = (struct bloom_layer){0};
    record->spare_blocks = record->quiet_until_ms = 0;
    record->new_above = 0;
    return change(record, "reset", (struct redis_command){0}, error);
}

bool bloom_record_add(struct bloom_record *record, const struct text *values, size_t count,
                      struct error *error)
{
    struct text words[1 + ADDED_AT_ONCE] = {TEXT("add")};
    for (size_t first = 0; first < count; first += ADDED_AT_ONCE) {
        size_t taken = MIN(count - first, ADDED_AT_ONCE);
        memcpy(words + 1, values + first, taken * sizeof *values);
        redis_batch_add_script(&record->redis_batch, &record->add_script, record->filter->key,
                               (struct redis_command){words, 1 + taken});
    }
    bool is_added = redis_batch_run(&record->redis_batch, record->redis, error);
    redis_batch_reset(&record->redis_batch);
    record->room -= (int64_t)count;
    return is_added;
}

bool bloom_record_save(struct bloom_record *record, const struct bloom_progress *progress,
                       struct error *error)
{
    const struct feed_record_text feed = feed_record_format(&record->feed);
    const struct text words[] = {
        TEXT("feed"),
        text_from(feed.text),
        TEXT("feed_at"),
        number(record, record->caught_up_at_ms),
        TEXT("positions"),
        text_from(progress->positions),
        TEXT("caught_up_at"),
        number(record, record->caught_up_at_ms),
        TEXT("room"),
        number(record, record->room),
        TEXT("new_above"),
        progress->has_ids ? id_text(record, record->new_above) : TEXT(""),
        TEXT("new_through"),
        progress->has_ids && progress->new_through ? id_text(record, progress->new_through) : TEXT(""),
        TEXT("trusted_until"),
        number(record, progress->trusted_until_ms),
    };
    return change(record, "set",
                  (struct redis_command){words, G_N_ELEMENTS(words) - (progress->trusted_until_ms ? 0 : 2)},
                  error);
}

static char spare_letter(const struct bloom_record *record)
{
    return record->live.letter == 'a' ? 'b' : 'a';
}

static bool drop_spare(struct bloom_record *record, struct error *error)
{
    char letter = spare_letter(record);
    for (int64_t first = 0; first < record->spare_blocks; first += DROPPED_AT_ONCE) {
        int64_t last = MIN(first + DROPPED_AT_ONCE, record->spare_blocks) - 1;
        if (!change(record, "drop", REDIS_COMMAND({&letter, 1}, number(record, first), number(record, last)),
                    error))
            return false;
    }
    record->spare_blocks = 0;
    return true;
}

bool bloom_record_begin(struct bloom_record *record, struct bloom_shape shape, const char *kind,
                        const char *definition, struct error *error)
{
    if (!change(record, "set", REDIS_COMMAND(TEXT("building"), TEXT("")), error) ||
        !drop_spare(record, error))
        return false;
    record->building = (struct bloom_layer){spare_letter(record), shape};
    record->spare_blocks = shape.blocks;
    return change(record, "set",
                  REDIS_COMMAND(TEXT("building"), layer_text(record, record->building), TEXT("spare_blocks"),
                                number(record, shape.blocks), TEXT("kind"), text_from(kind),
                                TEXT("definition"), text_from(definition)),
                  error);
}

bool bloom_record_upload(struct bloom_record *record, const struct bloom_bits *bits, int64_t *next_block,
                         struct error *error)
{
    int64_t first = *next_block;
    *next_block = MIN(first + MERGED_AT_ONCE, bits->shape.blocks);
    struct text blocks = {(const char *)bits->bytes + first * BLOOM_BLOCK_BYTES,
                          (size_t)(*next_block - first) * BLOOM_BLOCK_BYTES};
    return change(record, "merge",
                  REDIS_COMMAND({&record->building.letter, 1}, number(record, first), blocks), error);
}

bool bloom_record_install(struct bloom_record *record, struct error *error)
{
    record->spare_blocks = record->live.shape.blocks;
    record->live = record->building;
    record->building = (struct bloom_layer){0};
    record->built_at_ms = record->now_ms;
    return change(record, "set",
                  REDIS_COMMAND(TEXT("live"), layer_text(record, record->live), TEXT("building"), TEXT(""),
                                TEXT("spare_blocks"), number(record, record->spare_blocks), TEXT("built_at"),
                                number(record, record->built_at_ms)),
                  error) &&
           drop_spare(record, error);
}
