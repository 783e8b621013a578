/* Decides, on a thread of its own, whether this instance reads the binlog or stands by, and stores its
 * checkpoints.
 *
 * Instances with the same rules that reach the same server share a lease. An instance renews it only while
 * that server answers. Two that read at once do no harm. */
#pragma once

#include <event2/event.h>

#include "worker/config/configuration.h"
#include "worker/sources/binlog/checkpoint.h"
#include "worker/sources/binlog/restart.h"

struct binlog_assignment {
    uint64_t number; /* rises with each; 0 before the first */
    bool reads;
    struct reader_identity reader;
    struct binlog_checkpoint start; /* it may be another reader's, or none */
    bool is_guess;                  /* `start` is none, or nothing shows that it is not another worker's */
    const char *gap;                /* why changes are missed although that place may be sound; or NULL */
    struct server_watch watch;      /* an instance that stands by watches too */
};

/* `changed` comes on the loop, for a new assignment. A dry run always reads, and stores nothing. NULL on
 * failure. */
struct election *election_start(struct event_base *base, const struct configuration *configuration,
                                bool is_dry_run, void (*changed)(void *context), void *context,
                                struct error *error);
/* Stores the last checkpoint and gives up the lease, which may wait for Redis. Call it once the loop has
 * ended. */
void election_free(struct election *election);

void election_reload(struct election *election, const struct configuration *configuration);
void election_read(struct election *election, struct binlog_assignment *assignment);
/* Has the checkpoint stored, unless its assignment has been replaced. Its reader and its time are filled in.
 */
void election_save(struct election *election, uint64_t assignment,
                   const struct binlog_checkpoint *checkpoint);
/* Lets an instance that stands by take over, if one does so within the length of a lease. */
void election_yield(struct election *election);
/* Whether the last round failed, and why. */
bool election_is_failing(struct election *election, struct error *cause);
