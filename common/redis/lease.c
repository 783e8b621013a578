#include "common/redis/lease.h"

#include <glib.h>
#include <inttypes.h>
#include <openssl/rand.h>
#include <pthread.h>

#include "common/embed.h"
#include "common/redis/slot.h"

EMBED_TEXT(lease_get_source, "client/scripts/get.lua");
EMBED_TEXT(lease_fill_source, "client/scripts/fill.lua");
EMBED_TEXT(lease_release_source, "client/scripts/release.lua");

static struct lease_scripts scripts;

static void prepare_scripts(void)
{
    redis_script_init(&scripts.get, lease_get_source);
    redis_script_init(&scripts.fill, lease_fill_source);
    redis_script_init(&scripts.release, lease_release_source);
}

const struct lease_scripts *lease_scripts(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_scripts);
    return &scripts;
}

struct text lease_table_of_slot(int slot, struct arena *arena)
{
    char *name = arena_allocate(arena, sizeof LEASE_TABLE ":{}" + REDIS_TAG_SIZE);
    const char *end = g_stpcpy(g_stpcpy(g_stpcpy(name, LEASE_TABLE ":{"), redis_tag_for_slot(slot)), "}");
    return (struct text){name, (size_t)(end - name)};
}

struct text lease_table_of(struct text key, bool is_cluster, struct arena *arena)
{
    return is_cluster ? lease_table_of_slot(redis_slot_of(key), arena) : TEXT(LEASE_TABLE);
}

struct lease_token lease_token_new(void)
{
    /* Not GLib's generator, which gives the children of a forking server the same numbers. */
    uint64_t bits[2];
    if (RAND_bytes((unsigned char *)bits, sizeof bits) != 1)
        g_error("the system gives no random numbers");
    struct lease_token token;
    g_snprintf(token.digits, sizeof token.digits, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return token;
}

enum lease_state lease_state_of(const redisReply *reply)
{
    static const char *const names[] = {"hit", "null", "stale", "load", "wait"};
    for (int state = 0; reply && redis_reply_is_array(reply, 1) && state < LEASE_FAILED; state++) {
        size_t least_elements = state == LEASE_HIT || state == LEASE_STALE ? 2 : 1;
        if (text_is(redis_reply_text(reply->element[0]), names[state]) && reply->elements >= least_elements)
            return state;
    }
    return LEASE_FAILED;
}

bool lease_was_filled(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_INTEGER && reply->integer == 1;
}
