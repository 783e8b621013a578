#include "common/kafka/agreement.h"

#include "common/hash_table.h"

enum {
    /* Long enough for the last member of a roll to start, and to learn of it. */
    MIXED_MEMORY_MS = 60000,
    /* A roll that seems to go on for longer may be one member that keeps restarting. */
    LONGEST_ROLL_MS = 10 * 60000,
};

struct peer {
    int64_t written_ms;
    int64_t heard_ms; /* when its note last changed, or when it was first seen */
    bool is_proven;   /* its note has changed in our store */
};

void agreement_init(struct agreement *agreement, const struct member *self)
{
    *agreement = (struct agreement){.self = *self, .peers = string_table_new(g_free)};
}

void agreement_clear(struct agreement *agreement)
{
    g_hash_table_unref(agreement->peers);
}

static struct peer meet(const struct agreement *agreement, const struct member *member, int64_t now_ms)
{
    const struct peer *known = g_hash_table_lookup(agreement->peers, member->name);
    if (!known)
        return (struct peer){member->note.written_ms, now_ms, false};
    if (member->has_note && (!*member->name || member->note.written_ms != known->written_ms))
        return (struct peer){member->note.written_ms, now_ms, true};
    return *known;
}

/* Of two that joined at once, or while a store was away, the later one gives way. One that was seen to share
 * the store has only lost its way to it, and must not be left with all the partitions. */
static bool keeps_us_out(const struct agreement *agreement, const struct member *member,
                         const struct peer *known, int64_t now_ms)
{
    if (known->is_proven)
        return false;
    if (!agreement->may_join && !member->has_note)
        return true;
    if (!*member->name || now_ms - known->heard_ms < AGREEMENT_DOUBT_MS ||
        (member->has_note && member->is_static))
        return false;
    const struct member *self = &agreement->self;
    return !agreement->may_join || member->started_ms < self->started_ms ||
           (member->started_ms == self->started_ms && strcmp(member->name, self->name) < 0);
}

static void note_mixed_rules(struct member_note *own, int64_t from_ms, int64_t until_ms)
{
    own->mixed_from_ms = own->mixed_from_ms > 0 ? MIN(own->mixed_from_ms, from_ms) : from_ms;
    own->mixed_until_ms = MAX(own->mixed_until_ms, until_ms);
}

static void compare_rules(struct agreement *agreement, const struct member *others, size_t count,
                          int64_t now_ms, int64_t wall_ms, struct verdict *verdict)
{
    struct member_note *own = &agreement->self.note;
    if (wall_ms - own->mixed_until_ms >= MIXED_MEMORY_MS)
        own->mixed_from_ms = own->mixed_until_ms = 0;
    uint64_t makeup = own->rules;
    for (const struct member *member = others; member < others + count; member++) {
        if (!member->has_note || !*member->name)
            continue;
        makeup += member->note.rules ^ g_str_hash(member->name);
        if (member->note.rules != own->rules && agreement->has_joined)
            verdict->dissenter = member;
        if (wall_ms - member->note.mixed_until_ms < MIXED_MEMORY_MS)
            note_mixed_rules(own, member->note.mixed_from_ms, member->note.mixed_until_ms);
    }
    if (verdict->dissenter)
        note_mixed_rules(own, wall_ms - 2 * AGREEMENT_LOOK_MS, wall_ms);
    if (makeup != agreement->makeup &&
        (!verdict->dissenter || wall_ms - own->mixed_from_ms < LONGEST_ROLL_MS))
        agreement->makeup_since_ms = now_ms;
    agreement->makeup = makeup;
    verdict->dissent_ms = now_ms - agreement->makeup_since_ms;
}

struct verdict agreement_judge(struct agreement *agreement, const struct member *others, size_t count,
                               int64_t now_ms, int64_t wall_ms)
{
    struct verdict verdict = {0};
    GHashTable *peers = string_table_new(g_free);
    bool may_join = true;
    for (const struct member *member = others; member < others + count; member++) {
        const struct peer known = meet(agreement, member, now_ms);
        g_hash_table_insert(peers, g_strdup(member->name), g_memdup2(&known, sizeof known));
        bool is_obstacle = keeps_us_out(agreement, member, &known, now_ms);
        int64_t silent_ms = now_ms - known.heard_ms;
        may_join &= !is_obstacle;
        if ((is_obstacle || silent_ms >= AGREEMENT_DOUBT_MS) && silent_ms >= verdict.stranger_ms) {
            verdict.stranger = member;
            verdict.stranger_ms = silent_ms;
        }
    }
    g_hash_table_unref(agreement->peers);
    agreement->peers = peers;
    agreement->may_join = may_join;
    if (may_join)
        compare_rules(agreement, others, count, now_ms, wall_ms, &verdict);
    return verdict;
}

void agreement_excuse(struct agreement *agreement, int64_t now_ms)
{
    if (!agreement->may_join)
        return;
    FOR_EACH_VALUE (struct peer, known, agreement->peers)
        known->heard_ms = now_ms;
}
