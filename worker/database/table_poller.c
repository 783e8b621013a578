#include "worker/database/table_poller.h"

#include <stdatomic.h>

#include "common/clock.h"
#include "worker/session/session.h"

enum { LEAST_PAUSE_MS = 1000, PAUSE_PER_COST = 50, CLOCK_ERROR_MS = 1000 };

struct table_poller {
    struct session *session;
    struct table_selection (*select)(const struct configuration *configuration, void *context);
    void *context;

    struct survey_result *_Atomic result;
    _Atomic int64_t clock_offset_ms;
    _Atomic int64_t due_ms; /* of the next result */
    atomic_bool has_tried;
    GMutex lock;
    struct error failure; /* why the next result may be late; guarded by the lock */
};

static const struct error no_answer = {.message = "MySQL doesn't answer"};

/* Many tables are surveyed less often, so that MySQL spends little of its time on them. */
static int64_t publish(struct table_poller *poller, struct survey_result *result, int64_t timeout_ms)
{
    int64_t pause_ms =
        CLAMP(result->cost_ms * PAUSE_PER_COST, MIN(LEAST_PAUSE_MS, timeout_ms / 4), timeout_ms / 2);
    poller->clock_offset_ms = result->clock_offset_ms;
    poller->due_ms = result->taken_ms + pause_ms;
    survey_result_free(atomic_exchange(&poller->result, result));
    return pause_ms;
}

static void *run(void *context)
{
    struct table_poller *poller = context;
    struct session *session = poller->session;
    struct table_selection selection = {0};
    struct table_survey *survey = NULL;
    for (int64_t pause_ms = 0; session_wait(session, pause_ms); poller->has_tried = true) {
        if (session_take_offer(session) || !survey) {
            table_survey_free(survey);
            selection = poller->select(session->latest, poller->context);
            survey = table_survey_new(session->mysql, selection);
        }
        struct error error;
        struct survey_result *result = NULL;
        pause_ms = LEAST_PAUSE_MS;
        if (selection.rule_count == 0) {
            poller->due_ms = clock_monotonic_ms() + pause_ms;
            continue;
        }
        if (session_open_mysql(session, &error))
            result = table_survey_take(survey, &error);
        g_mutex_lock(&poller->lock);
        poller->failure = result ? no_answer : error;
        g_mutex_unlock(&poller->lock);
        if (result)
            pause_ms = publish(poller, result, selection.settings->timeout_ms);
    }
    table_survey_free(survey);
    return NULL;
}

struct table_poller *
table_poller_new(const struct configuration *configuration,
                 struct table_selection (*select)(const struct configuration *configuration, void *context),
                 void *context)
{
    struct table_poller *poller = g_new(struct table_poller, 1);
    *poller = (struct table_poller){.session = session_new("feed watch", configuration),
                                    .select = select,
                                    .context = context,
                                    .failure = no_answer,
                                    .clock_offset_ms = clock_wall_ms() - clock_monotonic_ms(),
                                    .due_ms = clock_monotonic_ms()};
    g_mutex_init(&poller->lock);
    mysql_connection_set_role(poller->session->mysql, MYSQL_ROLE_PRIMARY_PREFERRED);
    session_start(poller->session, run, poller);
    return poller;
}

void table_poller_free(struct table_poller *poller)
{
    if (!poller)
        return;
    session_free(poller->session);
    survey_result_free(poller->result);
    g_mutex_clear(&poller->lock);
    g_free(poller);
}

void table_poller_reload(struct table_poller *poller, const struct configuration *configuration)
{
    session_offer(poller->session, configuration);
}

struct survey_result *table_poller_take(struct table_poller *poller)
{
    return atomic_exchange(&poller->result, NULL);
}

bool table_poller_has_tried(const struct table_poller *poller)
{
    return poller->has_tried;
}

bool table_poller_check(struct table_poller *poller, int64_t timeout_ms, struct error *error)
{
    if (clock_monotonic_ms() - poller->due_ms <= timeout_ms)
        return true;
    MUTEX_HOLD(&poller->lock);
    *error = poller->failure;
    return false;
}

int64_t table_poller_now_ms(const struct table_poller *poller)
{
    return clock_monotonic_ms() + poller->clock_offset_ms;
}

/* No event is from the future: one that said so would vouch for changes that are yet to come. */
struct feed_record table_poller_date(const struct table_poller *poller, const struct arrival *arrival)
{
    int64_t swept_ms = arrival->swept_ms ? arrival->swept_ms + poller->clock_offset_ms : 0;
    if (arrival->arrived_ms == 0)
        return (struct feed_record){.swept_ms = swept_ms};
    int64_t arrived_ms = arrival->arrived_ms + poller->clock_offset_ms;
    /* Kafka's timestamps are by the producer's clock, which nothing ties to MySQL's. */
    bool is_dated = arrival->has_database_time;
    int64_t latest_ms = arrived_ms + CLOCK_ERROR_MS;
    return (struct feed_record){.newest_ms = is_dated ? MIN(arrival->newest_ms, latest_ms) : arrived_ms,
                                .last_ms = is_dated ? MIN(arrival->last_ms, latest_ms) : arrived_ms,
                                .arrived_ms = arrived_ms,
                                .swept_ms = swept_ms};
}
