/* Whether the members of a group share one store (a cache or a database) and one set of rules. No I/O.
 *
 * Addresses prove nothing, so each member leaves a note in its own store, and rewrites it while it has
 * company. A member whose note is missing from ours, or never changes, uses another store. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    MEMBER_NAME_SIZE = 17,
    AGREEMENT_LOOK_MS = 3000, /* between two looks, in company */
    AGREEMENT_DOUBT_MS = 4 * AGREEMENT_LOOK_MS,
};

/* Times are by the wall clock. */
struct member_note {
    int64_t written_ms;
    uint64_t rules;
    int64_t mixed_from_ms, mixed_until_ms; /* when the group lately had several sets of rules, or 0 */
};

struct member {
    char name[MEMBER_NAME_SIZE]; /* empty for release 0.1, which leaves no note */
    char host[64];
    int64_t started_ms;
    bool is_static; /* it stays in the group while it is stopped */
    bool has_note;  /* for release 0.1: the store shows that the group has used it */
    struct member_note note;
};

struct agreement {
    struct member self;
    bool may_join;
    bool has_joined;   /* until then, a member with other rules may be this instance before its restart */
    GHashTable *peers; /* by name */
    uint64_t makeup;   /* of the members and their rules */
    int64_t makeup_since_ms;
};

struct verdict {
    const struct member *stranger; /* the one that has left no sign for longest, if any; in the list given */
    int64_t stranger_ms;
    const struct member *dissenter; /* one with other rules, if any */
    int64_t dissent_ms;             /* since a roll of rules last moved on */
};

void agreement_init(struct agreement *agreement, const struct member *self);
void agreement_clear(struct agreement *agreement);

/* Takes the other members, and updates `may_join` and our own note. `now_ms` is monotonic. */
struct verdict agreement_judge(struct agreement *agreement, const struct member *others, size_t count,
                               int64_t now_ms, int64_t wall_ms);
/* Our own store didn't answer, so the others' silence until now shows nothing. */
void agreement_excuse(struct agreement *agreement, int64_t now_ms);
