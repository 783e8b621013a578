#include "worker/sources/kafka/overdue.h"

#include "common/health.h"

/* The likelier causes come first, and those that can bring the later ones about. */
static const char *name_cause(const struct kafka_source *source, const struct invalidate_settings *settings,
                              bool is_unread)
{
    const struct engine *engine = source->engine;
    if (dispatcher_parked(engine->dispatcher) > 0)
        return "messages wait for MySQL; `cachewarden check` shows what keeps it from answering";
    if (engine->sweeper && sweeper_trouble(engine->sweeper))
        return sweeper_trouble(engine->sweeper);
    if (dead_letters_are_failing(source->dead_letters))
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

void overdue_explain(const struct kafka_source *source, const struct invalidate_settings *settings,
                     bool is_unread, struct error *cause)
{
    if (!health_find_down("invalidate", "redis", cause) &&
        (is_unread || !health_find_down("invalidate", "mysql", cause)))
        error_write(cause, "%s", name_cause(source, settings, is_unread));
}
