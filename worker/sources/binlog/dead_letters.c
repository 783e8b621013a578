#include <inttypes.h>

#include "common/background.h"
#include "common/binlog/event.h"
#include "common/redis/batch.h"
#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/binlog/checkpoint.h"

/* The stream takes the cache's memory, so it is kept small. `replay` can read a letter's rows again. */
enum { MOST_BYTES_PER_LETTER = 32 * 1024, MOST_LETTERS_PER_ROUND = 100 };

/* The XDEL lets the script go on when memory is full. */
static const char add_source[] = "redis.call('XDEL', KEYS[1], '0-1') "
                                 "return redis.call('XADD', KEYS[1], 'MAXLEN', 1000, '*', unpack(ARGV))";

struct letter_stream {
    struct dead_letters queue; /* first, so that it stands for the store */
    struct event_base *base;
    struct redis_script script;
    struct background_job *job;
    uint32_t owner;
    GQueue sending;
    /* The job's own while it runs. */
    struct redis_client *redis;
    struct redis_batch batch;
    bool is_stored;
    struct error error;
};

static void add_letter(struct letter_stream *letters, const struct dead_letter *letter)
{
    bool is_cut = letter->key.size + letter->value.size > MOST_BYTES_PER_LETTER;
    struct arena *arena = &letters->batch.arena;
    const char *position = arena_format(arena, "%" PRId64 ":%" PRIu32, binlog_file_of(letter->offset),
                                        binlog_position_of(letter->offset));
    redis_batch_add_script(&letters->batch, &letters->script, TEXT(BINLOG_DEAD_LETTERS_KEY),
                           REDIS_COMMAND(TEXT("format"), TEXT("1"), TEXT("rules"),
                                         redis_batch_number(&letters->batch, letters->owner),
                                         TEXT("position"), text_from(position), TEXT("reason"),
                                         text_from(letter->reason), TEXT("effect"),
                                         text_from(letter->effect ? letter->effect : ""), TEXT("truncated"),
                                         is_cut ? TEXT("1") : TEXT(""), TEXT("key"),
                                         (struct text){letter->key.data ? letter->key.data : "",
                                                       MIN(letter->key.size, is_cut ? 1024 : SIZE_MAX)},
                                         TEXT("value"),
                                         (struct text){letter->value.data ? letter->value.data : "",
                                                       MIN(letter->value.size, is_cut ? 1024 : SIZE_MAX)}));
}

static void send_batch(void *context)
{
    struct letter_stream *letters = context;
    letters->is_stored = redis_batch_run(&letters->batch, letters->redis, &letters->error);
}

static void on_sent(void *context)
{
    struct letter_stream *letters = context;
    letters->job = NULL;
    redis_batch_reset(&letters->batch);
    letters->queue.is_failing &= !letters->is_stored;
    for (struct kept_letter *kept; (kept = g_queue_pop_head(&letters->sending));) {
        if (letters->is_stored)
            dead_letters_discard(&letters->queue, kept);
        else
            dead_letters_retry(&letters->queue, kept, letters->error.message);
    }
    if (letters->is_stored)
        timer_fire_within(letters->queue.send, 0);
}

static void send_unsent(void *context)
{
    struct letter_stream *letters = context;
    if (letters->job || letters->queue.unsent.length == 0)
        return;
    while (letters->queue.unsent.length > 0 && letters->sending.length < MOST_LETTERS_PER_ROUND) {
        struct kept_letter *kept = g_queue_pop_head(&letters->queue.unsent);
        add_letter(letters, &kept->letter);
        g_queue_push_tail(&letters->sending, kept);
    }
    letters->job = background_start(letters->base, send_batch, on_sent, letters);
}

static void free_store(struct dead_letters *queue)
{
    struct letter_stream *letters = (struct letter_stream *)queue;
    background_join(letters->job);
    for (struct kept_letter *kept; (kept = g_queue_pop_head(&letters->sending));)
        dead_letters_discard(queue, kept);
    dead_letters_clear(queue);
    redis_batch_free(&letters->batch);
    redis_client_free(letters->redis);
    g_free(letters);
}

struct dead_letters *binlog_dead_letters_new(struct event_base *base,
                                             const struct configuration *configuration)
{
    struct letter_stream *letters = g_new(struct letter_stream, 1);
    *letters = (struct letter_stream){
        {BINLOG_DEAD_LETTERS_KEY, timer_new(base, send_unsent, letters), .free = free_store},
        base,
        .owner = binlog_dead_letters_owner(configuration),
        .redis = redis_client_new(configuration->redis)};
    redis_script_init(&letters->script, add_source);
    return &letters->queue;
}

void binlog_dead_letters_reload(struct dead_letters *queue, const struct configuration *configuration)
{
    ((struct letter_stream *)queue)->owner = binlog_dead_letters_owner(configuration);
}

uint32_t binlog_dead_letters_owner(const struct configuration *configuration)
{
    const struct reader_identity reader = reader_identity_of(0, rule_settings_of(configuration));
    return reader_identity_hash_rules(&reader);
}
