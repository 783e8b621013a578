#include "worker/sources/binlog/election.h"

#include <stdatomic.h>

#include "common/clock.h"
#include "common/problems.h"
#include "common/redis/lease.h"
#include "common/timer.h"
#include "worker/session/session.h"
#include "worker/sources/binlog/server.h"
#include "worker/sources/binlog/store.h"

enum {
    ROUND_MS = 500,
    FILE_INTERVAL_MS = 1000,
    /* For this long, it removes the checkpoint that it has gone on from, once no instance uses that. */
    INHERITANCE_MS = 60 * 60 * 1000,
};

struct election {
    struct session *session;
    struct binlog_server server;
    const char *directory;
    bool is_dry_run;
    struct lease_token instance;
    struct timer *changed;
    _Atomic int64_t yields_until_ms; /* monotonic */

    GMutex lock; /* guards these four */
    struct binlog_assignment assignment;
    struct binlog_checkpoint offered; /* saved_ms is 1 while it waits */
    bool is_failing;
    struct error failure;

    /* The thread's own. Times are monotonic. */
    struct reader_identity reader;
    struct binlog_checkpoint
        latest;    /* the newest that it knows of for that reader, or the one that it replaces */
    bool is_guess; /* as in an assignment */
    int64_t filed_saved_ms, next_file_ms, next_identity_ms;
    char replaced_id[sizeof((struct reader_identity *)0)->id];
    int64_t replaces_until_ms;
    bool removes_replaced_file;
    const char *gap;     /* for the next assignment to read, unless another instance reads on first */
    int64_t gap_seen_ms; /* by the wall clock */
};

static void assign(struct election *election, bool reads)
{
    MUTEX_HOLD(&election->lock);
    election->assignment = (struct binlog_assignment){election->assignment.number + 1,
                                                      reads,
                                                      election->reader,
                                                      election->latest,
                                                      election->is_guess,
                                                      election->latest.saved_ms > 0 ? election->gap : NULL,
                                                      election->server.watch};
    election->offered.saved_ms = 0;
    timer_trigger(election->changed);
}

static void note_gap(struct election *election, const char *cause)
{
    election->gap = cause;
    election->gap_seen_ms = clock_wall_ms();
}

static bool is_own(const struct election *election, const struct binlog_checkpoint *checkpoint)
{
    return checkpoint->saved_ms > 0 && strcmp(checkpoint->reader.id, election->reader.id) == 0;
}

static void take_offered(struct election *election)
{
    MUTEX_HOLD(&election->lock);
    if (election->offered.saved_ms == 0)
        return;
    election->offered.reader = election->assignment.reader;
    election->offered.saved_ms = MAX(clock_wall_ms(), election->latest.saved_ms + 1);
    election->next_file_ms *= !election->offered.log.has_news;
    election->latest = election->offered;
    election->is_guess = false;
    election->offered.saved_ms = 0;
}

/* An instance that stands by keeps a copy too, since it may be the next to read. */
static void write_file(struct election *election)
{
    if (election->is_dry_run || !is_own(election, &election->latest) ||
        election->latest.saved_ms == election->filed_saved_ms ||
        clock_monotonic_ms() < election->next_file_ms)
        return;
    struct error error;
    election->next_file_ms = clock_monotonic_ms() + FILE_INTERVAL_MS;
    if (!binlog_store_write_file(election->directory, &election->latest, &error)) {
        problem_raise("position_unsaved", "binlog",
                      "invalidate: only Redis has the position in the binlog, and may lose it: %s",
                      error.message);
        return;
    }
    problem_clear("position_unsaved", "binlog");
    election->filed_saved_ms = election->latest.saved_ms;
    if (election->removes_replaced_file)
        binlog_store_remove_file(election->directory, election->replaced_id);
    election->removes_replaced_file = false;
}

static bool send_claim(struct election *election, int64_t length_ms, struct lease_claim *claim,
                       struct error *error)
{
    *claim = (struct lease_claim){
        election->reader.id,
        election->instance.digits,
        length_ms,
        election->assignment.reads && is_own(election, &election->latest) ? &election->latest : NULL,
        clock_monotonic_ms() < election->replaces_until_ms ? election->replaced_id : "",
        .outcome = LEASE_IS_TAKEN};
    return election->is_dry_run || binlog_store_claim(election->session->redis, claim, error);
}

static void resign(struct election *election)
{
    struct lease_claim claim;
    struct error error;
    take_offered(election);
    if (election->assignment.reads && !send_claim(election, 0, &claim, &error))
        log_debug("invalidate: the lease on the binlog can't be released, and will expire: %s",
                  error.message);
    election->next_file_ms = 0;
    write_file(election);
}

/* A checkpoint of a server that has been left must go, or a return to that server would not be a gap. One of
 * other rules may be another worker's, which would go on from this one's later position without it. So it
 * goes only from Redis, and only if it was kept in this directory. */
static void plan_removal(struct election *election, const struct reader_identity *former)
{
    bool is_other = *former->id && strcmp(former->id, election->reader.id) != 0;
    election->removes_replaced_file = is_other && former->server != election->reader.server;
    bool is_replaced = election->removes_replaced_file ||
                       (is_other && binlog_store_has_file(election->directory, former->id));
    g_strlcpy(election->replaced_id, is_replaced ? former->id : "", sizeof election->replaced_id);
    election->replaces_until_ms = clock_monotonic_ms() + INHERITANCE_MS;
}

/* What this instance has itself been reading outranks any guess at the reader that it replaces. */
static bool become(struct election *election, const struct reader_identity *reader, struct error *error)
{
    struct binlog_checkpoint found;
    if (!binlog_store_find(election->session->redis, election->directory, reader, &found, error))
        return false;
    resign(election);
    election->reader = *reader;
    if (election->latest.saved_ms > 0 && election->latest.reader.server != reader->server &&
        is_own(election, &found))
        note_gap(election, "MySQL has failed over to a server that was read before");
    plan_removal(election, election->latest.saved_ms > 0 ? &election->latest.reader : &found.reader);
    if (election->latest.saved_ms == 0)
        election->is_guess = !binlog_store_has_file(election->directory, found.reader.id);
    if (election->latest.saved_ms == 0 || is_own(election, &found))
        election->latest = found;
    return true;
}

static bool identify(struct election *election, struct error *error)
{
    struct binlog_server *server = &election->server;
    bool is_reloaded = session_take_offer(election->session);
    if (!is_reloaded && clock_monotonic_ms() < election->next_identity_ms)
        return true;
    election->next_identity_ms = 0;
    /* A connection that is closed because the primary has moved is no outage. */
    if (mysql_connection_is_open(server->queries) && !mysql_connection_run(server->queries, error, "DO 0"))
        binlog_server_close(server);
    bool is_open = binlog_server_open(server, error);
    if (server->has_lacked_binlog)
        note_gap(election, "MySQL has run without its binlog");
    server->has_lacked_binlog = false;
    if (!is_open)
        return false;
    server_watch_note_answer(&server->watch, clock_wall_ms());
    const struct reader_identity reader =
        reader_identity_of(binlog_server_identity(server), rule_settings_of(election->session->latest));
    if (strcmp(reader.id, election->reader.id) != 0 && !become(election, &reader, error))
        return false;
    election->next_identity_ms = clock_monotonic_ms() + ROUND_MS;
    return true;
}

static bool run_round(struct election *election, struct error *error)
{
    struct lease_claim claim;
    take_offered(election);
    int64_t length_ms = clock_monotonic_ms() < election->yields_until_ms ? 0 : BINLOG_LEASE_MS;
    if (!identify(election, error) || !send_claim(election, length_ms, &claim, error))
        return false;
    bool reads = claim.outcome != LEASE_IS_ANOTHERS;
    /* Also at a renewal, since the reply to the claim that took the lease may have been lost. */
    bool has_newer = claim.stored.saved_ms > 0 && (!is_own(election, &election->latest) ||
                                                   claim.stored.saved_ms > election->latest.saved_ms);
    if (has_newer)
        election->latest = claim.stored;
    election->is_guess &= !is_own(election, &election->latest);
    if (reads != election->assignment.reads || (reads && (has_newer || election->gap)) ||
        strcmp(election->reader.id, election->assignment.reader.id) != 0)
        assign(election, reads);
    if (reads || claim.stored.saved_ms > election->gap_seen_ms + BINLOG_LEASE_MS)
        election->gap = NULL;
    return true;
}

static void *run(void *context)
{
    struct election *election = context;
    do {
        struct error error;
        bool is_sound = run_round(election, &error);
        write_file(election);
        MUTEX_HOLD(&election->lock);
        election->is_failing = !is_sound;
        if (!is_sound)
            election->failure = error;
    } while (session_wait(election->session, ROUND_MS));
    resign(election);
    return NULL;
}

struct election *election_start(struct event_base *base, const struct configuration *configuration,
                                bool is_dry_run, void (*changed)(void *context), void *context,
                                struct error *error)
{
    const char *directory = invalidate_settings_of(configuration)->binlog->state_dir;
    if (!is_dry_run && !binlog_store_prepare(directory, error))
        return NULL;
    struct election *election = g_new(struct election, 1);
    *election = (struct election){session_new("invalidate", configuration), .directory = directory,
                                  .is_dry_run = is_dry_run, .instance = lease_token_new(),
                                  .changed = timer_new(base, changed, context)};
    binlog_server_init(&election->server, configuration, true);
    g_mutex_init(&election->lock);
    session_start(election->session, run, election);
    return election;
}

void election_free(struct election *election)
{
    session_stop(election->session);
    binlog_server_interrupt(&election->server);
    session_free(election->session);
    binlog_server_clear(&election->server);
    timer_free(election->changed);
    g_mutex_clear(&election->lock);
    g_free(election);
}

void election_reload(struct election *election, const struct configuration *configuration)
{
    session_offer(election->session, configuration);
}

void election_read(struct election *election, struct binlog_assignment *assignment)
{
    MUTEX_HOLD(&election->lock);
    *assignment = election->assignment;
}

void election_save(struct election *election, uint64_t assignment, const struct binlog_checkpoint *checkpoint)
{
    MUTEX_HOLD(&election->lock);
    if (assignment != election->assignment.number)
        return;
    bool has_news =
        checkpoint->log.has_news || (election->offered.saved_ms > 0 && election->offered.log.has_news);
    election->offered = *checkpoint;
    election->offered.saved_ms = 1;
    election->offered.log.has_news = has_news;
    if (has_news)
        session_wake(election->session);
}

void election_yield(struct election *election)
{
    election->yields_until_ms = clock_monotonic_ms() + BINLOG_LEASE_MS;
}

bool election_is_failing(struct election *election, struct error *cause)
{
    MUTEX_HOLD(&election->lock);
    if (election->is_failing)
        *cause = election->failure;
    return election->is_failing;
}
