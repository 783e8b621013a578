#include "worker/sources/kafka/kafka_source.h"

static struct redo_job *start_redo(void *context, const struct redo_request *request)
{
    return redo_start(((struct kafka_source *)context)->redo, request);
}

/* The reader that is let go first may take all the room again, so they take turns. */
static void hold(void *context, bool is_held)
{
    struct kafka_source *source = context;
    source->is_redo_first ^= source->is_held && !is_held;
    source->is_held = is_held;
    if (source->redo && source->is_redo_first)
        redo_hold(source->redo, is_held);
    if (source->reader)
        kafka_reader_hold(source->reader, is_held);
    if (source->redo && !source->is_redo_first)
        redo_hold(source->redo, is_held);
}

static void keep_letter(void *context, const struct dead_letter *letter)
{
    dead_letters_send(((struct kafka_source *)context)->dead_letters, letter);
}

static size_t letter_bytes(void *context)
{
    return dead_letters_bytes_of_keys(((struct kafka_source *)context)->dead_letters);
}

const struct change_source *kafka_source_init(struct kafka_source *source, struct engine *engine)
{
    *source = (struct kafka_source){
        .interface = {start_redo, redo_cancel, redo_disown, hold, keep_letter, letter_bytes, source},
        .engine = engine};
    return &source->interface;
}

void kafka_source_open(struct kafka_source *source, struct event_base *base,
                       const struct configuration *configuration, rd_kafka_t *client, bool dry_run)
{
    source->client = client;
    source->dead_letters = dead_letters_new(base, configuration, &source->engine->budget, dry_run);
    source->redo = redo_new(base, configuration, client, source->engine->dispatcher);
    engine_regulate(source->engine);
}

void kafka_source_close(struct kafka_source *source)
{
    redo_free(source->redo);
    dead_letters_free(source->dead_letters);
}
