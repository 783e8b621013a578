#include "worker/sources/kafka/redo.h"

#include "common/kafka/offsets.h"
#include "common/kafka/query.h"
#include "common/kafka/reader.h"
#include "common/metrics.h"
#include "common/timer.h"
#include "worker/sources/kafka/gap.h"
#include "worker/sources/kafka/messages.h"

METRIC(redone_metric, METRIC_COUNTER, "invalidate_redone_messages_total",
       "Messages read again, because Redis forgot their deletes or a MySQL replica was late.");

enum { POLL_MS = 20, RETRY_MS = 500 };

enum job_state {
    JOB_UNLOCATED,
    JOB_UNCHECKED, /* its mark has yet to be compared with the log */
    JOB_CHECKING,
    JOB_QUEUED,
    JOB_READING,
    JOB_FINISHING, /* waits for its deletes, so that a long sweep holds up no later job */
};

struct redo_job {
    struct track *track;
    struct redo_request request; /* `from` and `until` are exact once it is located */
    enum job_state state;
    int64_t oldest;                 /* of the partition, once located */
    struct offset_tracker *reading; /* while it is finishing; the jobs of one reading share it */
    struct offset_tracker *gaps;    /* NULL unless it has had one */
};

/* One partition's jobs, and the reading that serves those in JOB_READING. */
struct track {
    struct redo *redo;
    char *topic;
    int32_t partition;
    GList *jobs;
    struct offset_tracker *tracker; /* NULL between readings */
    int64_t until;
    bool is_fetching;
};

struct redo {
    struct event_base *base;
    const struct configuration *configuration;
    struct dispatcher *dispatcher;
    struct offset_query *offsets;
    struct kafka_reader *reader; /* opened for the first reading */
    bool is_held;
    GHashTable *tracks; /* by "topic:partition" */
    size_t pending;
    struct timer *poll;
    struct timer *locate;
};

static void stop_fetching(struct track *track)
{
    if (track->is_fetching)
        kafka_reader_stop(track->redo->reader, track->topic, track->partition);
    track->is_fetching = false;
}

static void end_reading(struct track *track)
{
    stop_fetching(track);
    g_clear_pointer(&track->tracker, offset_tracker_abandon);
}

static struct redo_job *find_job(const struct track *track, enum job_state state)
{
    for (GList *link = track->jobs; link; link = link->next) {
        if (((struct redo_job *)link->data)->state == state)
            return link->data;
    }
    return NULL;
}

static bool is_reading_shared(const struct redo_job *job)
{
    for (GList *link = job->track->jobs; link; link = link->next) {
        if (link->data != job && ((struct redo_job *)link->data)->reading == job->reading)
            return true;
    }
    return false;
}

void redo_cancel(struct redo_job *job)
{
    struct track *track = job->track;
    track->jobs = g_list_remove(track->jobs, job);
    track->redo->pending--;
    offset_query_forget(track->redo->offsets, job);
    if (!find_job(track, JOB_READING) && !find_job(track, JOB_CHECKING))
        end_reading(track);
    if (job->reading && !is_reading_shared(job))
        offset_tracker_abandon(job->reading);
    if (job->gaps)
        offset_tracker_abandon(job->gaps);
    g_free((struct slot_set *)job->request.slots);
    g_free(job);
}

void redo_disown(struct redo_job *job)
{
    job->request.done = NULL;
}

static void complete(struct redo_job *job)
{
    struct redo_request request = job->request;
    redo_cancel(job);
    if (request.done)
        request.done(request.context, MAX(request.until - request.from, 0));
}

static bool is_wanted(void *context, int64_t offset, int slot)
{
    for (GList *link = ((struct track *)context)->jobs; link; link = link->next) {
        const struct redo_job *job = link->data;
        if (job->state == JOB_READING && offset >= job->request.from && offset < job->request.until &&
            (slot < 0 || !job->request.slots || slot_set_has(job->request.slots, slot)))
            return true;
    }
    return false;
}

static void fetch(struct track *track, struct log_position from)
{
    track->is_fetching = true;
    kafka_reader_start(track->redo->reader, track->topic, track->partition, from, track);
}

/* The live reading may never have met the lost changes, so a new gap must wait until they can be read. */
static void sweep_gap(struct redo_job *job)
{
    if (!job->gaps) {
        job->gaps = offset_tracker_new(job->track->topic, job->track->partition, 0);
        job->gaps->is_redo = job->request.has_known_gap;
    }
    dispatcher_take_gap(job->track->redo->dispatcher, job->gaps, 0);
}

static bool is_finished(const struct redo_job *job)
{
    return job->state == JOB_FINISHING && !(job->reading && offset_tracker_oldest_range(job->reading)) &&
           !(job->gaps && offset_tracker_oldest_range(job->gaps));
}

/* The job is located, and its mark has been checked. */
static void queue(struct redo_job *job, bool is_rewritten)
{
    struct redo_request *request = &job->request;
    const struct track *track = job->track;
    if (is_rewritten)
        request->from = MAX(MIN(request->from, request->from_if_rewritten), job->oldest);
    const char *suspicion = is_rewritten ? "it was re-created or cut short after Redis's marker was written"
                            : request->from > 0 ? request->suspicion
                                                : NULL;
    int64_t kept_from = MIN(job->oldest, request->until);
    if (request->from < kept_from && !request->has_known_gap)
        gap_report(track->topic, track->partition, request->from, kept_from, "which had to be redone");
    else if (suspicion)
        gap_report_unmeasured(track->topic, track->partition, suspicion);
    if (request->from < kept_from || suspicion || request->has_known_gap)
        sweep_gap(job);
    request->from = MAX(request->from, job->oldest);
    request->mark = (struct log_position){0};
    request->suspicion = NULL;
    request->has_known_gap = false;
    job->state = request->from < request->until ? JOB_QUEUED : JOB_FINISHING;
}

/* Returns whether the track was fetching only to check a mark. */
static bool end_check(struct track *track, bool is_rewritten)
{
    struct redo_job *job = find_job(track, JOB_CHECKING);
    if (job) {
        stop_fetching(track);
        queue(job, is_rewritten);
    }
    return job;
}

static void on_checked(void *context, void *track, struct log_position position)
{
    (void)context, (void)position;
    end_check(track, false);
}

static size_t on_messages(void *context, void *cursor, rd_kafka_message_t **messages, size_t count)
{
    struct redo *redo = context;
    struct track *track = cursor;
    if (end_check(track, false))
        return count;
    size_t wanted = count;
    while (wanted > 0 && messages[wanted - 1]->offset >= track->until)
        wanted--;
    const struct dispatcher_filter filter = {is_wanted, track};
    size_t taken =
        wanted > 0 ? messages_dispatch(redo->dispatcher, track->tracker, messages, wanted, &filter) : 0;
    series_add(metric_series(&redone_metric), (double)taken);
    if (taken < wanted)
        return taken;
    if (messages[count - 1]->offset + 1 >= track->until)
        stop_fetching(track);
    return count;
}

static void on_end(void *context, void *cursor, int64_t next_offset)
{
    (void)context, (void)next_offset;
    if (!end_check(cursor, false))
        stop_fetching(cursor);
}

static void on_stopped(void *context, void *cursor, const struct kafka_stop *stop)
{
    struct track *track = cursor;
    if (end_check(track, stop->cause == KAFKA_STOP_REWRITTEN))
        return;
    if (stop->cause == KAFKA_STOP_UNREADABLE) {
        if (stop->offset < track->until) {
            gap_report_stop(track->topic, track->partition, stop, "which had to be redone");
            dispatcher_take_gap(track->redo->dispatcher, track->tracker, stop->next_offset);
        }
        fetch(track, (struct log_position){.offset = stop->next_offset});
        return;
    }
    /* Retention has overtaken the reading, or the log is another: look again at what is there. */
    int64_t done = stop->cause == KAFKA_STOP_REMOVED ? offset_tracker_done(track->tracker) : 0;
    for (struct redo_job *job; (job = find_job(track, JOB_READING));) {
        job->state = JOB_UNLOCATED;
        job->request.from = MAX(job->request.from, done);
    }
    end_reading(track);
    timer_fire_within(((struct redo *)context)->locate, RETRY_MS);
}

static void on_round_done(void *context)
{
    dispatcher_flush(((struct redo *)context)->dispatcher);
}

static bool open_reader(struct redo *redo)
{
    static const struct kafka_reader_events events = {on_messages, on_end, on_stopped, on_round_done,
                                                      on_checked};
    struct arena arena = {0};
    struct error error;
    redo->reader =
        kafka_reader_new(redo->configuration->kafka, invalidate_group_id(redo->configuration, &arena),
                         redo->base, &events, redo, &error);
    arena_free(&arena);
    if (redo->reader)
        kafka_reader_hold(redo->reader, redo->is_held);
    else
        log_error("invalidate: cannot redo deletes: %s", error.message);
    return redo->reader;
}

static void begin_reading(struct track *track)
{
    int64_t from = INT64_MAX;
    track->until = 0;
    for (struct redo_job *job; (job = find_job(track, JOB_QUEUED));) {
        job->state = JOB_READING;
        from = MIN(from, job->request.from);
        track->until = MAX(track->until, job->request.until);
    }
    track->tracker = offset_tracker_new(track->topic, track->partition, from);
    track->tracker->is_redo = true;
    fetch(track, (struct log_position){.offset = from});
}

static int compare_to_finished(const void *job, const void *unused)
{
    (void)unused;
    return !is_finished(job);
}

static void finish_jobs(struct track *track)
{
    if (!track->is_fetching) {
        for (struct redo_job *job; (job = find_job(track, JOB_READING));) {
            job->state = JOB_FINISHING;
            job->reading = track->tracker;
        }
        track->tracker = NULL;
    }
    for (GList *link; (link = g_list_find_custom(track->jobs, NULL, compare_to_finished));)
        complete(link->data);
}

static void poll_tracks(void *context)
{
    struct redo *redo = context;
    int64_t wait_ms = POLL_MS;
    GList *tracks = g_hash_table_get_values(redo->tracks); /* a copy: a job's `done` may start another */
    for (GList *link = tracks; link; link = link->next) {
        struct track *track = link->data;
        finish_jobs(track);
        struct redo_job *unchecked = find_job(track, JOB_UNCHECKED);
        if (track->tracker || track->is_fetching || !(unchecked || find_job(track, JOB_QUEUED)) ||
            find_job(track, JOB_UNLOCATED) || wait_ms > POLL_MS)
            continue;
        if (!redo->reader && !open_reader(redo)) {
            wait_ms = 10 * RETRY_MS;
        } else if (unchecked) {
            unchecked->state = JOB_CHECKING;
            fetch(track, unchecked->request.mark);
        } else {
            begin_reading(track);
        }
    }
    g_list_free(tracks);
    if (redo->pending > 0)
        timer_fire_within(redo->poll, wait_ms);
    else
        g_hash_table_remove_all(redo->tracks);
}

static void locate_jobs(void *context)
{
    struct redo *redo = context;
    if (offset_query_is_busy(redo->offsets))
        return;
    GHashTableIter iterator;
    struct track *track;
    for (g_hash_table_iter_init(&iterator, redo->tracks);
         g_hash_table_iter_next(&iterator, NULL, (void **)&track);) {
        struct redo_job *job = find_job(track, JOB_UNLOCATED);
        if (!job)
            continue;
        unsigned since = job->request.since_ms == REDO_NO_TIME ? 0 : KAFKA_ASK_SINCE;
        offset_query_add(redo->offsets,
                         (struct kafka_offsets){.subject = job,
                                                .topic = track->topic,
                                                .partition = track->partition,
                                                .questions = KAFKA_ASK_OLDEST | KAFKA_ASK_END | since,
                                                .since_ms = job->request.since_ms});
    }
    offset_query_start(redo->offsets);
}

static void locate(struct redo_job *job, const struct kafka_offsets *offsets)
{
    struct redo_request *request = &job->request;
    request->until = request->until == REDO_NO_OFFSET ? offsets->end : MIN(request->until, offsets->end);
    int64_t from = request->from == REDO_NO_OFFSET ? INT64_MAX : request->from;
    if (request->since_ms != REDO_NO_TIME && offsets->since == offsets->oldest && offsets->oldest < from &&
        offsets->oldest > request->floor && offsets->oldest < offsets->end && !request->suspicion)
        gap_report_unmeasured(job->track->topic, job->track->partition,
                              "its oldest message is newer than the time from which it is read again");
    request->from = MAX(request->since_ms == REDO_NO_TIME ? from : MIN(from, offsets->since), request->floor);
    request->since_ms = REDO_NO_TIME;
    job->oldest = offsets->oldest;
    if (request->mark.fingerprint != 0 && request->mark.offset <= offsets->end)
        job->state = JOB_UNCHECKED;
    else
        queue(job, request->mark.offset > offsets->end);
    if (is_finished(job))
        complete(job);
}

static void on_offsets(void *context, const struct kafka_offsets *all, size_t count)
{
    struct redo *redo = context;
    bool has_failed = false;
    for (size_t i = 0; i < count; i++) {
        has_failed |= !all[i].is_answered;
        if (all[i].is_answered)
            locate(all[i].subject, &all[i]);
    }
    timer_fire_within(redo->locate, has_failed ? RETRY_MS : 0);
}

struct redo_job *redo_start(struct redo *redo, const struct redo_request *request)
{
    char name[PARTITION_NAME_SIZE];
    struct track *track =
        g_hash_table_lookup(redo->tracks, partition_name_format(name, request->topic, request->partition));
    if (!track) {
        track = g_new(struct track, 1);
        *track =
            (struct track){.redo = redo, .topic = g_strdup(request->topic), .partition = request->partition};
        g_hash_table_insert(redo->tracks, g_strdup(name), track);
    }
    struct redo_job *job = g_new(struct redo_job, 1);
    *job = (struct redo_job){.track = track, .request = *request};
    job->request.slots = g_memdup2(request->slots, sizeof *request->slots);
    track->jobs = g_list_append(track->jobs, job);
    redo->pending++;
    if (request->has_known_gap && request->from == request->until) /* its topic may be gone */
        queue(job, false);
    timer_fire_within(redo->locate, 0);
    timer_fire_within(redo->poll, POLL_MS);
    return job;
}

static void free_track(void *value)
{
    struct track *track = value;
    for (GList *link = track->jobs, *next; link; link = next) {
        next = link->next;
        redo_cancel(link->data);
    }
    g_free(track->topic);
    g_free(track);
}

struct redo *redo_new(struct event_base *base, const struct configuration *configuration, rd_kafka_t *client,
                      struct dispatcher *dispatcher)
{
    struct redo *redo = g_new(struct redo, 1);
    *redo = (struct redo){.base = base,
                          .configuration = configuration,
                          .dispatcher = dispatcher,
                          .offsets = offset_query_new(base, client, on_offsets, redo),
                          .tracks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_track),
                          .poll = timer_new(base, poll_tracks, redo),
                          .locate = timer_new(base, locate_jobs, redo)};
    return redo;
}

void redo_free(struct redo *redo)
{
    g_hash_table_destroy(redo->tracks);
    offset_query_free(redo->offsets);
    kafka_reader_free(redo->reader);
    timer_free(redo->poll);
    timer_free(redo->locate);
    g_free(redo);
}

void redo_hold(struct redo *redo, bool held)
{
    redo->is_held = held;
    if (redo->reader)
        kafka_reader_hold(redo->reader, held);
}

size_t redo_pending(const struct redo *redo)
{
    return redo->pending;
}

double redo_total_messages(void)
{
    return metric_total(&redone_metric);
}
