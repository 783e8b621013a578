#include "worker/invalidate/feed_watch/watch.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/hash_table.h"
#include "common/kafka/offsets.h"
#include "common/key_names.h"
#include "common/metrics.h"
#include "common/problems.h"
#include "worker/config/invalidate_settings.h"
#include "worker/database/table_poller.h"
#include "worker/invalidate/feed_watch/members.h"
#include "worker/invalidate/feed_watch/subjects.h"
#include "worker/session/session.h"
#include "worker/sources/binlog/live.h"

METRIC(event_age_metric, METRIC_GAUGE, "invalidate_last_event_age_seconds",
       "The age of the newest row change that this instance has read. Absent until there is one.");
METRIC(heartbeat_age_metric, METRIC_GAUGE, "invalidate_last_heartbeat_age_seconds",
       "The age of the newest heartbeat that this instance has read. Absent until there is one.");
METRIC(watched_metric, METRIC_GAUGE, "invalidate_watched_tables",
       "Tables whose changes in MySQL are compared with their events. Absent while that can't be done.");

enum {
    ROUND_MS = 250,
    RETRY_MS = 1000,
    PAUSE_PER_COST = 20,
    FULL_SHARES_IN_TIMEOUT = 3,
    KAFKA_CHECKS_IN_TIMEOUT = 6,
    LEAST_KAFKA_CHECK_INTERVAL_MS = 1000,
    RECONCILE_INTERVAL_MS = 60 * 60 * 1000,
    MOST_NAMED = 100,
};

/* Negative stands for unknown. */
struct summary {
    double event_age_seconds, heartbeat_age_seconds;
    double tables, silent;
};

/* Times are monotonic unless they say otherwise. */
struct feed_watch {
    struct session *session;
    struct arrivals *arrivals;
    struct feed_sweeps *sweeps;
    struct arena arena;
    GMutex lock;
    struct summary summary; /* guarded by the lock; the rest is the thread's own */

    int64_t timeout_ms;
    struct table_poller *poller; /* NULL without `mysql` */
    struct survey_result *survey;
    GHashTable *gaps; /* names of those in the survey, each with the time since which it has been there */
    GHashTable *subjects;
    size_t named;
    int64_t newest_event_ms, newest_heartbeat_ms; /* by the wall clock */

    bool is_alone;              /* it shares nothing */
    struct binlog_live *binlog; /* if that is its only source */
    int64_t reading_since_ms, judged_survey_ms;
    struct feed_store store;
    int64_t next_full_share_ms, next_reconcile_ms;
    int64_t store_failing_since_ms;
    int64_t no_reports_until_ms;

    rd_kafka_t *client;
    struct group_members *members; /* NULL without `mysql`, and if it is alone */
    enum members_verdict members_verdict;
    bool has_overdue_change; /* that isn't reported yet */
};

static struct table_selection select_tables(const struct configuration *configuration, void *unused)
{
    (void)unused;
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    return (struct table_selection){settings->rules.rules.items, settings->rules.rules.count,
                                    &settings->feed_watch};
}

static bool wants_topic(void *context, const char *topic)
{
    const struct feed_watch *watch = context;
    const struct invalidate_settings *settings = invalidate_settings_of(watch->session->latest);
    return !watch->poller && kafka_topics_cover(settings->rules.change_topics, topic) &&
           !feed_watch_ignores(&settings->feed_watch, topic);
}

static void take_heartbeat(struct feed_watch *watch, const struct arrival *arrival)
{
    watch->newest_heartbeat_ms = MAX(watch->newest_heartbeat_ms, arrival->newest_ms);
    struct subject *subject = wants_topic(watch, arrival->name.data)
                                  ? subjects_get(watch->subjects, SUBJECT_TOPIC, arrival->name.data)
                                  : NULL;
    if (subject)
        heartbeat_note(&subject->feed.record, arrival->newest_ms);
}

static void take_arrival(void *context, const struct arrival *arrival)
{
    struct feed_watch *watch = context;
    if (arrival->database.size == 0) {
        take_heartbeat(watch, arrival);
        return;
    }
    int64_t now_ms = clock_wall_ms();
    int64_t skew_ms =
        watch->poller && arrival->has_database_time ? now_ms - table_poller_now_ms(watch->poller) : 0;
    watch->newest_event_ms = MAX(watch->newest_event_ms, MIN(arrival->newest_ms, now_ms - skew_ms) + skew_ms);
    if (!watch->poller)
        return;
    struct feed_record record = table_poller_date(watch->poller, arrival);
    g_autofree char *name = g_strconcat(arrival->database.data, ".", arrival->name.data, NULL);
    struct table_selection selection = select_tables(watch->session->latest, NULL);
    struct subject *subject = subjects_find(watch->subjects, SUBJECT_TABLE, name);
    if (!subject && table_selection_has(&selection, arrival->database, arrival->name))
        subject = subjects_get(watch->subjects, SUBJECT_TABLE, name);
    if (!subject)
        return;
    table_feed_take_events(&subject->feed, &record,
                           arrival->has_database_time ? arrival->oldest_ms : record.newest_ms,
                           watch->timeout_ms);
    subject->seen_ms = MAX(arrival->arrived_ms, arrival->swept_ms);
}

static void end_report(struct feed_watch *watch, struct subject *subject)
{
    if (!subject->is_reported)
        return;
    problem_clear(PROBLEM_SILENT_FEED, subject->name);
    subject->is_reported = false;
    watch->named--;
}

/* An event may name a table that the survey has yet to find. */
static void forget_unwatched(struct feed_watch *watch)
{
    FOR_EACH_VALUE (struct subject, subject, watch->subjects) {
        if (subject->kind == SUBJECT_TOPIC
                ? wants_topic(watch, subject->name)
                : !watch->survey || watch->survey->taken_ms - subject->seen_ms <=
                                        (subject->is_reported ? 0 : watch->timeout_ms))
            continue;
        end_report(watch, subject);
        g_hash_table_iter_remove(&subject_iterator);
        watch->next_reconcile_ms = 0; /* its record would be out of date if it were watched again */
    }
}

/* One that lasts is a problem, unless there is nothing to watch. */
static void report_gaps(struct feed_watch *watch)
{
    GHashTable *gaps = string_table_new(g_free);
    for (unsigned i = 0; i < MIN(watch->survey->gaps->len, MOST_NAMED); i++) {
        const struct survey_gap *gap = &g_array_index(watch->survey->gaps, struct survey_gap, i);
        const int64_t *since_ms = g_hash_table_lookup(watch->gaps, gap->name);
        if (!since_ms)
            log_info("invalidate: the feed of %s is not watched: %s", gap->name, gap->reason);
        if (gap->is_harmless)
            problem_clear(PROBLEM_UNWATCHED_FEED, gap->name);
        else if (since_ms && watch->survey->taken_ms - *since_ms >= watch->timeout_ms)
            problem_raise(
                PROBLEM_UNWATCHED_FEED, gap->name,
                "invalidate: nobody would notice if the events of %s stopped: %s. To accept that, list "
                "it in feed_watch.ignore",
                gap->name, gap->reason);
        g_hash_table_insert(gaps, g_strdup(gap->name),
                            g_memdup2(since_ms ? since_ms : &watch->survey->taken_ms, sizeof *since_ms));
    }
    FOR_EACH_KEY (const char, name, watch->gaps) {
        if (!g_hash_table_contains(gaps, name))
            problem_clear(PROBLEM_UNWATCHED_FEED, name);
    }
    g_hash_table_destroy(watch->gaps);
    watch->gaps = gaps;
}

static void take_survey(struct feed_watch *watch)
{
    struct survey_result *survey = table_poller_take(watch->poller);
    if (!survey)
        return;
    survey_result_free(watch->survey);
    watch->survey = survey;
    for (unsigned i = 0; i < survey->tables->len; i++) {
        const struct surveyed_table *table = &g_array_index(survey->tables, struct surveyed_table, i);
        struct subject *subject = subjects_get(watch->subjects, SUBJECT_TABLE, table->name);
        if (!subject)
            continue;
        if (subject->feed.sample.sampled_ms == 0) /* an event may have spelt it otherwise */
            memcpy(subject->name, table->name, strlen(subject->name));
        if (strcmp(subject->name, table->name) == 0)
            table_feed_observe(&subject->feed, &table->sample, watch->timeout_ms);
        subject->database_size = table->database_size;
        subject->may_cascade = table->may_cascade;
        subject->seen_ms = survey->taken_ms;
    }
    forget_unwatched(watch);
    report_gaps(watch);
}

static bool exchange(struct feed_watch *watch, int64_t now_ms, struct error *error)
{
    if (now_ms >= watch->next_reconcile_ms && (!watch->poller || watch->survey)) {
        if (!subjects_reconcile(watch->subjects, &watch->store, wants_topic, watch, error))
            return false;
        watch->next_reconcile_ms = now_ms + RECONCILE_INTERVAL_MS;
    }
    /* Redis may have lost the hash. Heartbeats are few, and always awaited. */
    bool shares_all = now_ms >= watch->next_full_share_ms || !watch->poller;
    if (!subjects_share(watch->subjects, &watch->store, shares_all, error))
        return false;
    if (shares_all)
        watch->next_full_share_ms = now_ms + watch->timeout_ms / FULL_SHARES_IN_TIMEOUT;
    return true;
}

/* False if this instance can't know what the others have read. They get time to tell it afterwards. */
static bool share(struct feed_watch *watch)
{
    struct error error;
    int64_t now_ms = clock_monotonic_ms();
    if (watch->is_alone || exchange(watch, now_ms, &error)) {
        if (watch->store_failing_since_ms)
            watch->no_reports_until_ms = clock_monotonic_ms() + watch->timeout_ms / 2;
        watch->store_failing_since_ms = 0;
        problem_clear(PROBLEM_UNWATCHED_FEED, "redis");
        return true;
    }
    if (!watch->store_failing_since_ms)
        watch->store_failing_since_ms = now_ms;
    if (now_ms - watch->store_failing_since_ms >= watch->timeout_ms && g_hash_table_size(watch->subjects) > 0)
        problem_raise(PROBLEM_UNWATCHED_FEED, "redis",
                      "invalidate: a silent feed would go unnoticed, because the instances can't share what "
                      "they have read: %s",
                      error.message);
    return false;
}

/* Whether it can be sure that no other instance has read an event. */
static bool knows_all_events(const struct feed_watch *watch)
{
    return watch->members_verdict == MEMBERS_ALL_SHARE && clock_monotonic_ms() >= watch->no_reports_until_ms;
}

/* Says whether to raise its problem. */
static bool begin_report(struct feed_watch *watch, struct subject *subject)
{
    if (subject->is_reported || watch->named == MOST_NAMED || !knows_all_events(watch))
        return false;
    watch->named++;
    return subject->is_reported = true;
}

static int64_t kafka_check_interval_ms(const struct feed_watch *watch)
{
    return MAX(watch->timeout_ms / KAFKA_CHECKS_IN_TIMEOUT, LEAST_KAFKA_CHECK_INTERVAL_MS);
}

static void check_members(struct feed_watch *watch)
{
    enum members_verdict old = watch->members_verdict;
    watch->members_verdict =
        group_members_check(watch->members, watch->has_overdue_change, kafka_check_interval_ms(watch));
    watch->has_overdue_change = false;
    if (old != MEMBERS_SOME_DONT_SHARE && watch->members_verdict == MEMBERS_SOME_DONT_SHARE)
        log_warning("invalidate: a silent feed goes unnoticed for now, because a member of the group doesn't "
                    "share what it reads: it is of release 0.1, has no `mysql`, or can't reach Redis");
    else if (old == MEMBERS_SOME_DONT_SHARE && watch->members_verdict != old)
        log_info("invalidate: the feed is watched again");
}

/* Later changes of rows say nothing about the rows that a TRUNCATE removed. */
static bool judge_truncate(struct feed_watch *watch, struct subject *subject)
{
    if (!table_feed_awaits_sweep(&subject->feed))
        return false;
    int64_t now_ms = table_poller_now_ms(watch->poller);
    watch->has_overdue_change |= !subject->is_reported;
    if (now_ms - subject->feed.record.truncate_seen_ms < watch->timeout_ms)
        return false;
    if (subject->is_reported || begin_report(watch, subject))
        problem_raise(
            PROBLEM_SILENT_FEED, subject->name,
            "invalidate: %s was truncated and no event has followed, so its keys are stale until "
            "they are swept. %s",
            subject->name,
            invalidate_reads_binlog(watch->session->configuration)
                ? silent_feed_advice(true)
                : "Debezium reports a TRUNCATE only with skipped.operations=none, and Maxwell never does");
    return true;
}

/* The instance that reads the binlog judges alone. A survey may show a change that the one before it read. */
static bool lacks_others_events(const struct feed_watch *watch)
{
    enum { HANDOVER_MS = 2000 };
    if (!watch->binlog)
        return watch->members_verdict == MEMBERS_SOME_DONT_SHARE;
    return watch->reading_since_ms == 0 || watch->judged_survey_ms < watch->reading_since_ms + HANDOVER_MS;
}

static bool judge_table(struct feed_watch *watch, struct subject *subject)
{
    if (!watch->is_alone)
        table_feed_compare_contents(&subject->feed);
    if (lacks_others_events(watch) && (watch->binlog || !subject->is_reported)) {
        table_feed_settle(&subject->feed);
        table_feed_settle_truncate(&subject->feed);
    }
    if (judge_truncate(watch, subject))
        return true;
    const struct table_change_run *change =
        table_feed_is_waiting(&subject->feed) ? table_feed_match(&subject->feed, watch->timeout_ms) : NULL;
    int64_t waited_ms = change ? table_poller_now_ms(watch->poller) - change->waits_since_ms : 0;
    watch->has_overdue_change |=
        !subject->is_reported && waited_ms > watch->timeout_ms / KAFKA_CHECKS_IN_TIMEOUT;
    if (!change || waited_ms < watch->timeout_ms)
        return false;
    if (knows_all_events(watch))
        table_feed_miss(&subject->feed, change);
    if (!begin_report(watch, subject))
        return true;
    g_autoptr(GDateTime) datetime = g_date_time_new_from_unix_utc(change->first_ms / 1000);
    g_autofree char *time = g_date_time_format_iso8601(datetime);
    problem_raise(PROBLEM_SILENT_FEED, subject->name,
                  "invalidate: %s changed at %s and no event has followed, so its keys may be "
                  "stale. %s",
                  subject->name, time,
                  silent_feed_advice(invalidate_reads_binlog(watch->session->configuration)));
    return true;
}

/* The record keeps the need until the sweep is done, so another instance takes over after a crash. */
static void sweep_if_needed(struct feed_watch *watch, struct subject *subject)
{
    struct table_feed *feed = &subject->feed;
    int64_t now_ms = table_poller_now_ms(watch->poller);
    if (subject->sweep && feed_sweep_is_done(subject->sweep)) {
        g_clear_pointer(&subject->sweep, feed_sweep_release);
        feed->record.swept_ms = MAX(feed->record.swept_ms, subject->sweep_started_ms);
    }
    bool lacks_truncate = table_feed_awaits_sweep(feed) && knows_all_events(watch) &&
                          now_ms - feed->record.truncate_seen_ms >= watch->timeout_ms;
    bool is_needed =
        subject->sweep || ((lacks_truncate || table_feed_has_gap(feed)) && subject->database_size > 0);
    if (!is_needed || !table_feed_claim_sweep(feed, now_ms, watch->timeout_ms) || subject->sweep)
        return;
    /* From here on no late event ends this gap, and a further change can be missed. */
    feed->record.owed_ms = MAX(feed->record.owed_ms, feed->record.missed_ms);
    subject->sweep = feed_sweep_start(watch->sweeps, (struct text){subject->name, subject->database_size},
                                      text_from(subject->name + subject->database_size + 1));
    subject->sweep_started_ms = now_ms;
    if (subject->sweep)
        log_warning("invalidate: the event of a change of %s was not seen, which counts as a gap",
                    subject->name);
}

/* A cascade has no event of its own, but the change that caused it has one. So any table's will do. */
static void lend_events_to_cascades(struct feed_watch *watch)
{
    struct feed_record any = {0};
    FOR_EACH_VALUE (struct subject, lender, watch->subjects) {
        if (lender->kind == SUBJECT_TABLE)
            feed_record_merge(&any, &lender->feed.record);
    }
    any = (struct feed_record){.newest_ms = any.newest_ms,
                               .last_ms = any.last_ms,
                               .arrived_ms = any.arrived_ms,
                               .delivered_ms = any.delivered_ms};
    FOR_EACH_VALUE (struct subject, subject, watch->subjects) {
        if (subject->may_cascade &&
            (table_feed_is_waiting(&subject->feed) || table_feed_lacks_event(&subject->feed)))
            feed_record_merge(&subject->feed.record, &any);
    }
}

/* A member of release 0.1 may be reading them. `since_ms` is by the producer's clock. */
static bool has_message_since(struct feed_watch *watch, const char *topic, int64_t since_ms)
{
    AUTO_ARENA(arena);
    struct error unreported;
    size_t count = 0;
    const struct kafka_offsets *all =
        kafka_offsets_of_topics(watch->client, (struct string_list){&topic, 1},
                                (struct kafka_offsets){.questions = KAFKA_ASK_SINCE, .since_ms = since_ms},
                                &count, &arena, &unreported);
    bool has_one = false;
    for (size_t i = 0; all && i < count; i++)
        has_one |= all[i].is_answered && all[i].since < all[i].end;
    return has_one;
}

static bool judge_topic(struct feed_watch *watch, struct subject *subject)
{
    const struct feed_record *record = &subject->feed.record;
    int64_t longest_ms = heartbeat_longest_silence_ms(record, watch->timeout_ms);
    int64_t silence_ms = heartbeat_silence_ms(&subject->heartbeat, record, clock_monotonic_ms());
    if (silence_ms < longest_ms)
        return false;
    if (!subject->is_reported && clock_monotonic_ms() < subject->next_doubt_ms)
        return false;
    subject->next_doubt_ms = clock_monotonic_ms() + kafka_check_interval_ms(watch);
    if (!subject->is_reported &&
        has_message_since(watch, subject->name, record->newest_ms + 1 + silence_ms - longest_ms))
        return false;
    if (begin_report(watch, subject))
        problem_raise(PROBLEM_SILENT_FEED, subject->name,
                      "invalidate: the heartbeats in %s have stopped for over %" PRId64
                      " s, so keys may be going stale. Check that the connector is running",
                      subject->name, longest_ms / 1000);
    return true;
}

/* Returns how many are silent. */
static size_t judge(struct feed_watch *watch)
{
    size_t silent = 0;
    bool is_sweeping = false;
    lend_events_to_cascades(watch);
    watch->reading_since_ms = watch->binlog ? binlog_live_reading_since_ms(watch->binlog) : 0;
    FOR_EACH_VALUE (struct subject, subject, watch->subjects) {
        if (subject->kind == SUBJECT_TABLE ? judge_table(watch, subject) : judge_topic(watch, subject))
            silent++;
        else
            end_report(watch, subject);
        if (subject->kind == SUBJECT_TABLE)
            sweep_if_needed(watch, subject);
        is_sweeping |= subject->sweep != NULL;
    }
    if (watch->binlog)
        binlog_live_note_missing_changes(watch->binlog, silent > 0 || is_sweeping);
    watch->judged_survey_ms = watch->survey ? watch->survey->taken_ms : 0;
    if (silent > MOST_NAMED && watch->named == MOST_NAMED)
        problem_raise(PROBLEM_SILENT_FEED, "others", "invalidate: %zu more feeds are silent than those named",
                      silent - MOST_NAMED);
    else
        problem_clear(PROBLEM_SILENT_FEED, "others");
    return silent;
}

static bool check_poller(struct feed_watch *watch)
{
    struct error error;
    bool is_working = table_poller_check(watch->poller, watch->timeout_ms, &error);
    if (is_working)
        problem_clear(PROBLEM_UNWATCHED_FEED, "mysql");
    else
        problem_raise(
            PROBLEM_UNWATCHED_FEED, "mysql",
            "invalidate: a silent feed would go unnoticed, because MySQL can't be asked which tables "
            "have changed: %s",
            error.message);
    return is_working && watch->survey;
}

static double age_seconds_of(int64_t wall_ms)
{
    return wall_ms > 0 ? (double)MAX(clock_wall_ms() - wall_ms, 0) / 1000 : -1;
}

static void set_gauge(struct metric *metric, double value)
{
    if (value >= 0)
        series_set(metric_series(metric), value);
    else
        metric_forget(metric);
}

static void run_round(struct feed_watch *watch)
{
    if (watch->poller)
        take_survey(watch);
    if (!watch->poller || table_poller_has_tried(watch->poller))
        arrivals_take(watch->arrivals, take_arrival, watch);
    bool is_shared = share(watch);
    if (is_shared && watch->members && select_tables(watch->session->latest, NULL).rule_count > 0)
        check_members(watch);
    bool is_surveyed =
        watch->poller && check_poller(watch) && watch->members_verdict != MEMBERS_SOME_DONT_SHARE;
    double silent = is_shared ? (double)judge(watch) : -1;
    bool is_known = watch->poller ? is_surveyed : g_hash_table_size(watch->subjects) > 0;
    struct summary summary = {
        age_seconds_of(watch->newest_event_ms), age_seconds_of(watch->newest_heartbeat_ms),
        is_shared && is_surveyed ? (double)watch->survey->tables->len : -1, is_known ? silent : -1};
    set_gauge(&event_age_metric, summary.event_age_seconds);
    set_gauge(&heartbeat_age_metric, summary.heartbeat_age_seconds);
    set_gauge(&watched_metric, summary.tables);
    MUTEX_HOLD(&watch->lock);
    watch->summary = summary;
}

static void adopt_configuration(struct feed_watch *watch)
{
    watch->timeout_ms = invalidate_settings_of(watch->session->latest)->feed_watch.timeout_ms;
    watch->next_reconcile_ms = 0;
    forget_unwatched(watch);
}

static void *run(void *context)
{
    struct feed_watch *watch = context;
    adopt_configuration(watch);
    for (int64_t pause_ms = 0; session_wait(watch->session, pause_ms);) {
        int64_t started_ms = clock_monotonic_ms();
        if (session_take_offer(watch->session))
            adopt_configuration(watch);
        run_round(watch);
        pause_ms = MIN((clock_monotonic_ms() - started_ms) * PAUSE_PER_COST, watch->timeout_ms / 20);
        pause_ms = MAX(pause_ms, watch->store_failing_since_ms ? RETRY_MS : ROUND_MS);
    }
    struct error error;
    arrivals_take(watch->arrivals, take_arrival, watch);
    if (!watch->is_alone && !watch->store_failing_since_ms &&
        !subjects_share(watch->subjects, &watch->store, false, &error))
        log_debug("invalidate: the last events were not shared: %s", error.message);
    return NULL;
}

struct feed_watch *feed_watch_start(struct event_base *base, const struct configuration *configuration,
                                    rd_kafka_t *client, struct binlog_live *binlog,
                                    const struct engine *engine, bool dry_run)
{
    struct feed_watch *watch = g_new(struct feed_watch, 1);
    *watch = (struct feed_watch){
        .session = session_new("invalidate", configuration),
        .arrivals = arrivals_new(),
        .sweeps = feed_sweeps_new(base, engine, invalidate_settings_of(configuration)->redo_window_ms),
        .summary = {-1, -1, -1, -1},
        .poller = configuration->mysql ? table_poller_new(configuration, select_tables, NULL) : NULL,
        .gaps = g_hash_table_new(g_str_hash, g_str_equal),
        .subjects = subjects_new(),
        .is_alone = dry_run || !client,
        .binlog = client ? NULL : binlog,
        .client = client,
    };
    watch->store = (struct feed_store){watch->session->redis,
                                       text_from(arena_format(&watch->arena, OWN_KEY_PREFIX "feed:%s",
                                                              client ? configuration->kafka->group : ""))};
    if (watch->poller && !watch->is_alone)
        watch->members = group_members_new(configuration->kafka, watch->client,
                                           invalidate_group_id(configuration, &watch->arena), &watch->store,
                                           &watch->arena);
    g_mutex_init(&watch->lock);
    session_start(watch->session, run, watch);
    return watch;
}

void feed_watch_finish(struct feed_watch *watch)
{
    session_finish(watch->session);
}

void feed_watch_free(struct feed_watch *watch)
{
    table_poller_free(watch->poller);
    survey_result_free(watch->survey);
    g_hash_table_destroy(watch->subjects);
    g_hash_table_destroy(watch->gaps);
    arrivals_free(watch->arrivals);
    feed_sweeps_free(watch->sweeps);
    session_free(watch->session);
    g_mutex_clear(&watch->lock);
    arena_free(&watch->arena);
    g_free(watch);
}

struct arrivals *feed_watch_arrivals(struct feed_watch *watch)
{
    return watch->arrivals;
}

void feed_watch_reload(struct feed_watch *watch, const struct configuration *configuration)
{
    session_offer(watch->session, configuration);
    if (watch->poller)
        table_poller_reload(watch->poller, configuration);
}

static void add_figure(cJSON *status, const char *name, double value)
{
    cJSON_AddItemToObject(status, name, value >= 0 ? cJSON_CreateNumber(value) : cJSON_CreateNull());
}

void feed_watch_describe(struct feed_watch *watch, cJSON *status)
{
    g_mutex_lock(&watch->lock);
    struct summary summary = watch->summary;
    g_mutex_unlock(&watch->lock);
    add_figure(status, "last_event_age_seconds", summary.event_age_seconds);
    add_figure(status, "last_heartbeat_age_seconds", summary.heartbeat_age_seconds);
    add_figure(status, "watched_tables", summary.tables);
    add_figure(status, "silent_feeds", summary.silent);
}
