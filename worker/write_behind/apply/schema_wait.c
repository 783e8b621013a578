#include "worker/write_behind/apply/schema_wait.h"

#include <glib.h>
#include <xxhash.h>

int64_t schema_wait_left_ms(struct schema_waits *waits, const char *problem, int64_t wait_ms, int64_t now_ms)
{
    uint64_t hash = XXH3_64bits(problem, strlen(problem));
    struct missed_name *found = NULL, *unused = NULL;
    int64_t newest_ms = 0;
    for (struct missed_name *name = waits->names; name < waits->names + SCHEMA_WAIT_MOST_NAMES; name++) {
        if (name->last_ms == 0 || now_ms - name->last_ms > SCHEMA_WAIT_MEMORY_MS)
            unused = name;
        else if (name->hash == hash)
            found = name;
        newest_ms = MAX(newest_ms, name->first_ms);
    }
    /* One new column may be missed in any number of shards, so further names share the newest one's wait. */
    if (!found && !unused)
        return CLAMP(newest_ms + wait_ms - now_ms, 0, wait_ms);
    if (!found)
        *(found = unused) = (struct missed_name){.hash = hash, .first_ms = now_ms};
    found->last_ms = now_ms;
    return MAX(found->first_ms + wait_ms - now_ms, 0);
}
