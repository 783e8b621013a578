#include "worker/invalidate/work/ledger.h"

struct ledger *ledger_new(const char *topic, int32_t partition, int64_t position)
{
    struct ledger *ledger = g_new(struct ledger, 1);
    *ledger = (struct ledger){
        .topic = g_strdup(topic), .partition = partition, .position = position, .checked.offset = position};
    return ledger;
}

static void free_if_unused(struct ledger *ledger)
{
    if (!ledger->is_abandoned || ledger->claims.length > 0)
        return;
    g_free(ledger->topic);
    g_free(ledger);
}

void ledger_abandon(struct ledger *ledger)
{
    ledger->is_abandoned = true;
    free_if_unused(ledger);
}

struct claim *ledger_claim(struct ledger *ledger, int64_t next_offset, int64_t timestamp_ms)
{
    struct claim *claim = g_new(struct claim, 1);
    *claim = (struct claim){.ledger = ledger,
                            .first_offset = ledger->position,
                            .next_offset = next_offset,
                            .start = ledger->checked,
                            .timestamp_ms = timestamp_ms,
                            .holders = 1,
                            .link.data = claim};
    g_queue_push_tail_link(&ledger->claims, &claim->link);
    ledger->position = next_offset;
    return claim;
}

void ledger_skip_to(struct ledger *ledger, int64_t next_offset)
{
    ledger->position = MAX(ledger->position, next_offset);
    kafka_position_pass(&ledger->checked, next_offset);
}

const struct claim *ledger_oldest_claim(const struct ledger *ledger)
{
    return ledger->claims.head ? ledger->claims.head->data : NULL;
}

const struct claim *ledger_oldest_unpaced_claim(const struct ledger *ledger)
{
    for (GList *link = ledger->claims.head; link; link = link->next) {
        if (!((struct claim *)link->data)->is_paced)
            return link->data;
    }
    return NULL;
}

int64_t ledger_done(const struct ledger *ledger)
{
    const struct claim *oldest = ledger_oldest_claim(ledger);
    return oldest ? oldest->first_offset : ledger->position;
}

struct kafka_position ledger_done_position(const struct ledger *ledger)
{
    const struct claim *oldest = ledger_oldest_claim(ledger);
    return oldest ? oldest->start : ledger->checked;
}

int64_t ledger_overdue_ms(struct ledger *ledger, int64_t now_ms)
{
    int64_t longest_ms = 0;
    for (GList *link = ledger->claims.head; link; link = link->next) {
        struct claim *claim = link->data;
        if (claim->due_ms == 0)
            claim->due_ms = now_ms;
        if (!claim->is_paced)
            longest_ms = MAX(longest_ms, now_ms - claim->due_ms);
    }
    return longest_ms;
}

struct claim *claim_copy_as_paced(struct claim *claim)
{
    struct claim *copy = g_memdup2(claim, sizeof *claim);
    copy->holders = 1;
    copy->is_paced = true;
    copy->link = (GList){.data = copy};
    g_queue_insert_after_link(&claim->ledger->claims, &claim->link, &copy->link);
    return copy;
}

struct claim *claim_hold(struct claim *claim)
{
    claim->holders++;
    return claim;
}

void claim_release(struct claim *claim)
{
    if (--claim->holders > 0)
        return;
    g_queue_unlink(&claim->ledger->claims, &claim->link);
    free_if_unused(claim->ledger);
    g_free(claim);
}
