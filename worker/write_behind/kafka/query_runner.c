#include "worker/write_behind/kafka/query_runner.h"

#include "common/background.h"

struct query_runner {
    struct event_base *base;
    void (*answered)(void *context, const struct partition_query *query);
    void *context;
    struct background_job *job;

    /* The job's thread owns these while it runs. */
    struct query_tools tools;
    GArray *queries;
};

static void clear_query(void *query)
{
    g_free(((struct partition_query *)query)->topic);
}

struct query_runner *query_runner_new(struct event_base *base, const struct kafka_settings *kafka,
                                      const char *group_id, struct write_state *shared,
                                      void (*answered)(void *context, const struct partition_query *query),
                                      void *context)
{
    struct query_runner *runner = g_new(struct query_runner, 1);
    *runner = (struct query_runner){
        .base = base,
        .answered = answered,
        .context = context,
        .tools = {.kafka = kafka,
                  .group_id = group_id,
                  .wal = shared->wal,
                  .first_messages = {mysql_connection_new(shared->mysql), NOTES_OF_FIRST_MESSAGES,
                                     shared->mode == WRITE_MODE_DRY_RUN}},
        .queries = g_array_new(false, false, sizeof(struct partition_query)),
    };
    g_array_set_clear_func(runner->queries, clear_query);
    return runner;
}

void query_runner_free(struct query_runner *runner)
{
    if (!runner)
        return;
    runner->tools.is_cancelled = true;
    mysql_connection_interrupt(runner->tools.first_messages.connection);
    background_join(runner->job);
    mysql_connection_free(runner->tools.first_messages.connection);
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

static void answer(void *context)
{
    struct query_runner *runner = context;
    partition_queries_answer(&runner->tools, (struct partition_query *)runner->queries->data,
                             runner->queries->len);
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
        runner->job = background_start(runner->base, answer, report, runner);
}
