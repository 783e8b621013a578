#include "worker/engine/redis/revocation.h"

#include "common/clock.h"
#include "common/embed.h"
#include "common/redis/lease.h"

EMBED_TEXT(revoke_script, "worker/engine/redis/revoke.lua");

enum {
    FEW_KEYS = 8, /* naming these costs about as much as naming the table */
    TABLE_MEMORY_MS = 60000,
    OPS_PER_LOOK = 32,
};

/* An account that may not touch the tables belongs to a deployment that has none. */
static bool has_revoked(const redisReply *reply)
{
    enum redis_verdict verdict = redis_reply_verdict(reply);
    return verdict == REDIS_DONE || verdict == REDIS_KEY_REFUSED;
}

/* The op is still in flight, since its own reply comes next. */
static void on_revoked(void *context, redisReply *reply)
{
    struct delete_op *op = context;
    if (!reply)
        return;
    if (reply->type == REDIS_REPLY_INTEGER && reply->integer > 0)
        op->node->names_leases_until_ms = clock_monotonic_ms() + TABLE_MEMORY_MS;
    if (!has_revoked(reply))
        op->step = DELETE_MISSED_LEASES;
    op->node->refuses_hdel |= g_str_has_prefix(redis_reply_text(reply).data, "NOPERM") && !has_revoked(reply);
}

/* The words of `start`, then the op's keys. */
static struct redis_command with_keys(const struct delete_op *op, struct redis_command start,
                                      struct arena *arena)
{
    struct text *words = arena_allocate(arena, (start.count + op->count) * sizeof *words);
    memcpy(words, start.words, start.count * sizeof *words);
    delete_op_list_keys(op, words + start.count);
    return (struct redis_command){words, start.count + op->count};
}

void revocation_send_delete(struct node *node, struct delete_op *op, bool is_cluster, struct arena *arena)
{
    if (op->step == DELETE_MISSED_LEASES)
        op->step = DELETE_BOTH;
    if (op->has_no_lease || op->step == DELETE_KEYS) {
        node_send(node, op, with_keys(op, REDIS_COMMAND(TEXT("UNLINK")), arena));
        return;
    }
    struct text table = lease_table_of(op->target.key, is_cluster, arena);
    struct redis_command remove_table = REDIS_COMMAND(TEXT("UNLINK"), table);
    if (op->step == DELETE_LEASES) {
        node_send(node, op, remove_table);
        return;
    }
    bool names_leases = !node->refuses_hdel && ((!is_cluster && op->count <= FEW_KEYS) ||
                                                clock_monotonic_ms() < node->names_leases_until_ms);
    /* A Cluster's ops are too small to bear a second command each, but only that shows a table. */
    if (is_cluster && !names_leases && ++node->unlooked_ops % OPS_PER_LOOK != 0) {
        node_send(node, op, with_keys(op, remove_table, arena));
        return;
    }
    /* The leases first, or a fill could come between the two. */
    redis_link_send(node->link,
                    names_leases ? with_keys(op, REDIS_COMMAND(TEXT("HDEL"), table), arena) : remove_table,
                    on_revoked, op);
    node_send(node, op, with_keys(op, REDIS_COMMAND(TEXT("UNLINK")), arena));
}

bool revocation_needs_step(struct delete_op *op, const redisReply *reply, bool is_cluster)
{
    if (op->kind != OP_DELETE || op->has_no_lease)
        return false;
    enum redis_verdict verdict = redis_reply_verdict(reply);
    if (op->step == DELETE_KEYS) {
        op->step = verdict == REDIS_DONE ? DELETE_BOTH : DELETE_KEYS;
        return false;
    }
    if (op->step == DELETE_LEASES) {
        op->step = has_revoked(reply) ? DELETE_KEYS : DELETE_LEASES;
        return op->step == DELETE_KEYS;
    }
    /* An op of several keys is split first: they may not even share a table. */
    bool is_about_keys = verdict == REDIS_ASK || verdict == REDIS_SPLIT || verdict == REDIS_KEY_REFUSED;
    bool goes_apart = verdict == REDIS_DONE ? op->step == DELETE_MISSED_LEASES
                                            : is_cluster && is_about_keys && op->count == 1;
    op->step = goes_apart ? DELETE_LEASES : DELETE_BOTH;
    return goes_apart;
}

static void on_table_revoked(void *context, redisReply *reply)
{
    struct sweep_revocation *revocation = context;
    if (!reply || has_revoked(reply))
        return;
    *revocation->has_failed = true;
    revocation->avoids_script |= redis_reply_verdict(reply) == REDIS_FAILED;
}

void revocation_send_for_node(struct node *node, bool is_cluster, struct text pattern,
                              struct sweep_revocation *revocation)
{
    /* A Cluster has too many tables to run a script for each. */
    if (pattern.data && !is_cluster && !revocation->avoids_script) {
        redis_link_send(
            node->link,
            REDIS_COMMAND(TEXT("EVAL"), text_from(revoke_script), TEXT("1"), TEXT(LEASE_TABLE), pattern),
            on_table_revoked, revocation);
        return;
    }
    AUTO_ARENA(arena);
    for (int slot = 0; slot < (is_cluster ? REDIS_SLOTS : 1); slot++) {
        if (is_cluster && !slot_set_has(&node->slots, slot))
            continue;
        struct text table = is_cluster ? lease_table_of_slot(slot, &arena) : TEXT(LEASE_TABLE);
        redis_link_send(node->link, REDIS_COMMAND(TEXT("UNLINK"), table), on_table_revoked, revocation);
    }
}
