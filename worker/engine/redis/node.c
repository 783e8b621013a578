#include "worker/engine/redis/node.h"

#include "common/clock.h"
#include "common/health.h"
#include "common/timer.h"

/* Enough to keep Redis busy while the loop decodes a round of messages, though second deletes take it little
 * time. */
enum { MOST_TARGETS_IN_FLIGHT = 16384, MOST_BYTES_IN_FLIGHT = 1024 * 1024, STEADY_MS = 5000 };

static void on_closed(void *context, const char *reason)
{
    struct node *node = context;
    bool was_up = node->state == NODE_UP;
    if (was_up && clock_monotonic_ms() - node->up_since_ms > STEADY_MS)
        backoff_reset(&node->backoff);
    node->state = NODE_DOWN;
    health_report_down(node->part, "redis", node->name, reason);
    timer_fire_within(node->retry, backoff_next_ms(&node->backoff));
    node->events->went_down(node->context, node, was_up);
}

static void on_probe(void *context, redisReply *reply)
{
    struct node *node = context;
    if (!reply)
        return;
    enum redis_verdict verdict = redis_reply_verdict(reply);
    if (verdict != REDIS_DONE && verdict != REDIS_ASK && verdict != REDIS_KEY_REFUSED) {
        redis_link_drop(node->link, reply->str);
        return;
    }
    node->state = NODE_UP;
    node->up_since_ms = clock_monotonic_ms();
    health_report_up(node->part, "redis", node->name);
    node->events->came_up(node->context, node);
}

/* A delete, because a replica or a server that can't save answers PING all the same. */
static void probe(void *context)
{
    struct node *node = context;
    char key[32];
    g_snprintf(key, sizeof key, "cachewarden:probe:{%s}", node->home_tag);
    node->state = NODE_PROBING;
    redis_link_send(node->link,
                    node->home_slot < 0 ? REDIS_COMMAND(TEXT("PING"))
                                        : REDIS_COMMAND(TEXT("UNLINK"), text_from(key)),
                    on_probe, node);
}

struct node *node_new(struct event_base *base, const char *part, const struct redis_settings *settings,
                      struct address address, const struct node_events *events, void *context)
{
    struct node *node = g_new(struct node, 1);
    *node = (struct node){.events = events,
                          .context = context,
                          .part = part,
                          .link = redis_link_new(base, settings, address, REDIS_DATA, on_closed, node),
                          .retry = timer_new(base, probe, node),
                          .home_slot = -1};
    node->name = redis_link_address(node->link).name;
    timer_fire_within(node->retry, 0);
    return node;
}

void node_close(struct node *node, struct op_queue *orphans)
{
    health_forget(node->part, "redis", node->name);
    redis_link_free(node->link);
    op_queue_move(orphans, &node->asking_ops);
    op_queue_move(orphans, &node->other_ops);
    op_queue_move(orphans, &node->first_deletes);
    timer_free(node->retry);
}

void node_set_slots(struct node *node, const struct slot_set *slots)
{
    int highest = REDIS_SLOTS - 1;
    while (highest >= 0 && !slot_set_has(slots, highest))
        highest--;
    if (highest >= 0 && highest != node->home_slot)
        g_strlcpy(node->home_tag, redis_tag_for_slot(highest), sizeof node->home_tag);
    node->slots = *slots;
    node->home_slot = highest;
}

void node_enqueue(struct node *node, struct delete_op *op)
{
    bool is_first_delete = op->stage == OP_FIRST && op->kind != OP_ANNOUNCE;
    op_queue_push(op->is_asking     ? &node->asking_ops
                  : is_first_delete ? &node->first_deletes
                                    : &node->other_ops,
                  op);
}

bool node_has_room(const struct node *node)
{
    return node->state == NODE_UP && node->targets_in_flight < MOST_TARGETS_IN_FLIGHT &&
           node->bytes_in_flight < MOST_BYTES_IN_FLIGHT;
}

static size_t bytes_of(const struct delete_op *op)
{
    return op->detail.size + op->key_bytes;
}

static void on_reply(void *context, redisReply *reply)
{
    struct delete_op *op = context;
    struct node *node = g_steal_pointer(&op->node);
    node->targets_in_flight -= op->count;
    node->bytes_in_flight -= bytes_of(op);
    node->events->answered(node->context, node, op, reply);
}

void node_send(struct node *node, struct delete_op *op, struct redis_command command)
{
    op->node = node;
    node->targets_in_flight += op->count;
    node->bytes_in_flight += bytes_of(op);
    if (op->is_asking)
        redis_link_send(node->link, REDIS_COMMAND(TEXT("ASKING")), NULL, NULL);
    redis_link_send(node->link, command, on_reply, op);
}
