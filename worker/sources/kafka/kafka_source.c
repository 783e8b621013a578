#include "worker/sources/kafka/kafka_source.h"

#include "common/health.h"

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
    return dead_letters_status(((struct kafka_source *)context)->dead_letters)->bytes_of_keys;
}

const struct change_source *kafka_source_init(struct kafka_source *source, struct engine *engine)
{
    *source = (struct kafka_source){
        .interface = {start_redo, redo_cancel, redo_disown, hold, keep_letter, letter_bytes, source},
        .engine = engine};
    return &source->interface;
}

void kafka_source_open(struct kafka_source *source, struct event_base *base,
                       const struct configuration *configuration, rd_kafka_t *client)
{
    source->client = client;
    source->dead_letters = dead_letters_new(base, configuration, source->engine);
    source->redo = redo_new(base, configuration, client, source->engine->dispatcher);
    engine_regulate(source->engine);
}

void kafka_source_close(struct kafka_source *source)
{
    redo_free(source->redo);
    dead_letters_free(source->dead_letters);
}

/* The likelier causes come first, and those that can bring the later ones about. */
static const char *name_cause(const struct kafka_source *source, const struct invalidate_settings *settings,
                              bool is_unread)
{
    const struct engine *engine = source->engine;
    if (dispatcher_parked(engine->dispatcher) > 0)
        return "messages wait for MySQL; `cachewarden check` shows what keeps it from answering";
    if (engine->sweeper && sweeper_trouble(engine->sweeper))
        return sweeper_trouble(engine->sweeper);
    if (dead_letters_status(source->dead_letters)->is_failing)
        return "Kafka doesn't take the dead letters";
    if (budget_is_full(&engine->budget))
        return "invalidate.buffer is full; raise it, or shorten second_delete_after";
    if (settings->max_deletes_per_second > 0 && (engine->is_held || !is_unread))
        return "max_deletes_per_second may be holding them back";
    if (engine->is_held)
        return "Redis takes them more slowly than they come";
    if (is_unread)
        return "Kafka delivers them more slowly than they come; look at its brokers, or add instances";
    if (engine->sweeper && sweeper_pending(engine->sweeper) > 0)
        return "a sweep is under way, at sweep_keys_per_second";
    return "the second deletes wait for Redis, or until MySQL and its replicas show the change";
}

void kafka_source_explain_overdue(const struct kafka_source *source,
                                  const struct invalidate_settings *settings, bool is_unread,
                                  struct error *cause)
{
    if (!health_find_down("invalidate", "redis", cause) &&
        (is_unread || !health_find_down("invalidate", "mysql", cause)))
        error_write(cause, "%s", name_cause(source, settings, is_unread));
}
