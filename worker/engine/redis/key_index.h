#pragma once

#include "common/redis/map.h"
#include "worker/rules/prefix.h"

/* The keys under some roots that may exist in Redis, in order, in bounded memory. It does no I/O.
 *
 * A notice doesn't say whether its key was set or deleted, so the key stays until it is taken to be deleted,
 * or until a check that began after its last notice finds it gone. */
struct key_index;

/* It copies the roots, which may overlap. */
struct key_index *key_index_new(const struct key_name *roots, size_t count, size_t most_bytes);
/* NULL is allowed. */
void key_index_free(struct key_index *index);
bool key_index_has_same_roots(const struct key_index *left, const struct key_index *right);

/* When the index is full, it drops the largest incomplete root, or else the largest, so that the others are
 * still served. */
enum root_state { ROOT_UNSCANNED, ROOT_SCANNING, ROOT_COMPLETE, ROOT_DROPPED };

struct index_root {
    struct key_name name;
    enum root_state state;
    size_t bytes;
};

struct index_summary {
    const struct index_root *roots; /* none covers another */
    size_t root_count;
    size_t keys, bytes;
};

struct index_summary key_index_summary(const struct key_index *index);
/* The first root in that state, or NULL. */
const struct index_root *key_index_find_root(const struct key_index *index, enum root_state state);
/* The longest prefix of all the roots. */
struct key_name key_index_shared_start(const struct key_index *index);

/* The key may exist now. */
void key_index_add_noticed(struct key_index *index, struct text key);
void key_index_add_scanned(struct key_index *index, struct text key);
/* The key has a lease in the table of that slot, so a fill may create it, and it isn't checked. The lease's
 * end is on Redis's clock, so it counts for as long as it is in the table. Returns whether the key is under a
 * root. */
bool key_index_add_leased(struct key_index *index, struct text key, int table);
/* Call it before these tables are read again. Their keys are in doubt unless they are added again. */
void key_index_forget_leases(struct key_index *index, const struct slot_set *tables);
/* For when notices may have been missed: empties it, and ends a scan. */
void key_index_clear(struct key_index *index);
/* Gives the dropped roots another chance. */
void key_index_readmit(struct key_index *index);

/* Call it while notices arrive and some root is unscanned. Returns the prefix of the keys to scan. */
struct key_name key_index_begin_scan(struct key_index *index);
void key_index_end_scan(struct key_index *index);

/* Whether it has every key with this prefix, as of the last notice. */
bool key_index_serves(const struct key_index *index, struct key_name prefix);

/* Removes up to `most` keys with the prefix, and appends copies of them to `keys`, an array of struct text.
 * It begins past the key `after`, if that has data. Returns whether more are left. */
bool key_index_take(struct key_index *index, struct text prefix, struct text after, size_t most, GArray *keys,
                    struct arena *arena);

/* Checks cost Redis a command each, so they wait until enough memory is at stake. */
bool key_index_wants_checks(const struct key_index *index);
/* Copies the key that has been in doubt the longest; it has no data if there is none. Each check must end, or
 * the index be cleared, before its key's next one begins. */
struct text key_index_begin_check(struct key_index *index, struct arena *arena);
/* Returns whether the key was removed. */
bool key_index_end_check(struct key_index *index, struct text key, bool is_gone);
