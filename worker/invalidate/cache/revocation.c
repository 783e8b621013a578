#include "worker/invalidate/cache/revocation.h"

#include "common/clock.h"
#include "common/redis/lease.h"
#include "worker/invalidate/cache/spelling.h"

enum {
    FEW_KEYS = 8, /* naming these costs about as much as naming the table */
    TABLE_MEMORY_MS = 60000,
    ORDERS_PER_LOOK = 32,
};

/* An account that may not touch the tables belongs to a deployment that has none. */
static bool has_revoked(const redisReply *reply)
{
    enum redis_verdict verdict = redis_reply_verdict(reply);
    return verdict == REDIS_DONE || verdict == REDIS_KEY_REFUSED;
}

/* The order is still in flight, since its own reply comes next. */
static void on_revoked(void *context, redisReply *reply)
{
    struct order *order = context;
    if (!reply)
        return;
    if (reply->type == REDIS_REPLY_INTEGER && reply->integer > 0)
        order->node->names_leases_until_ms = clock_monotonic_ms() + TABLE_MEMORY_MS;
    if (!has_revoked(reply))
        order->step = DELETE_MISSED_LEASES;
    order->node->refuses_hdel |=
        g_str_has_prefix(redis_reply_text(reply).data, "NOPERM") && !has_revoked(reply);
}

void revocation_send_delete(struct node *node, struct order *order, bool is_cluster, struct arena *arena)
{
    if (order->step == DELETE_MISSED_LEASES)
        order->step = DELETE_BOTH;
    if (order->is_swept || order->step == DELETE_KEYS) {
        node_send(node, order, spelling_keys(order, REDIS_COMMAND(TEXT("UNLINK")), arena));
        return;
    }
    struct text table = lease_table_of(order->targets[0].key, is_cluster, arena);
    struct redis_command remove_table = REDIS_COMMAND(TEXT("UNLINK"), table);
    if (order->step == DELETE_LEASES) {
        node_send(node, order, remove_table);
        return;
    }
    bool names_leases = !node->refuses_hdel && ((!is_cluster && order->count <= FEW_KEYS) ||
                                                clock_monotonic_ms() < node->names_leases_until_ms);
    /* A Cluster's orders are too small to bear a second command each, but only that shows a table. */
    if (is_cluster && !names_leases && ++node->unlooked_orders % ORDERS_PER_LOOK != 0) {
        node_send(node, order, spelling_keys(order, remove_table, arena));
        return;
    }
    /* The leases first, or a fill could come between the two. */
    redis_link_send(node->link,
                    names_leases ? spelling_keys(order, REDIS_COMMAND(TEXT("HDEL"), table), arena)
                                 : remove_table,
                    on_revoked, order);
    node_send(node, order, spelling_keys(order, REDIS_COMMAND(TEXT("UNLINK")), arena));
}

bool revocation_needs_step(struct order *order, const redisReply *reply, bool is_cluster)
{
    if (order->kind != ORDER_DELETE || order->is_swept)
        return false;
    enum redis_verdict verdict = redis_reply_verdict(reply);
    if (order->step == DELETE_KEYS) {
        order->step = verdict == REDIS_DONE ? DELETE_BOTH : DELETE_KEYS;
        return false;
    }
    if (order->step == DELETE_LEASES) {
        order->step = has_revoked(reply) ? DELETE_KEYS : DELETE_LEASES;
        return order->step == DELETE_KEYS;
    }
    /* An order of several keys is split first: they may not even share a table. */
    bool is_about_keys = verdict == REDIS_ASK || verdict == REDIS_SPLIT || verdict == REDIS_KEY_REFUSED;
    bool goes_apart = verdict == REDIS_DONE ? order->step == DELETE_MISSED_LEASES
                                            : is_cluster && is_about_keys && order->count == 1;
    order->step = goes_apart ? DELETE_LEASES : DELETE_BOTH;
    return goes_apart;
}

static void on_table_removed(void *has_failed, redisReply *reply)
{
    if (reply && !has_revoked(reply))
        *(bool *)has_failed = true;
}

void revocation_send_for_node(struct node *node, bool is_cluster, bool *has_failed)
{
    struct arena arena = {0};
    for (int slot = 0; slot < (is_cluster ? REDIS_SLOTS : 1); slot++) {
        if (is_cluster && !slot_set_has(&node->slots, slot))
            continue;
        struct text table = is_cluster ? lease_table_of_slot(slot, &arena) : TEXT(LEASE_TABLE);
        redis_link_send(node->link, REDIS_COMMAND(TEXT("UNLINK"), table), on_table_removed, has_failed);
    }
    arena_free(&arena);
}
