#include "worker/invalidate/feed_watch/members.h"

#include "common/clock.h"
#include "common/kafka/roster.h"

enum { ANNOUNCEMENTS_IN_INTERVAL = 3 };

struct group_members {
    struct roster roster;
    struct member self;
    const struct feed_store *store;
    GPtrArray *missing; /* the fields that the last check didn't find */
    enum members_verdict verdict;
    int64_t next_announcement_ms, next_check_ms; /* 0 before the first */
};

struct group_members *group_members_new(const struct kafka_settings *settings, rd_kafka_t *client,
                                        const char *group_id, const struct feed_store *store,
                                        struct arena *arena)
{
    struct group_members *members = ARENA_NEW(arena, struct group_members, 1);
    members->roster = (struct roster){.settings = settings, .client = client, .group_id = group_id};
    members->store = store;
    members->missing = ARENA_ADOPT(arena, g_ptr_array_new_with_free_func(g_free), g_ptr_array_unref);
    return roster_identify(client, &members->self) ? members : NULL;
}

static void announce(struct group_members *members)
{
    g_autofree char *field = g_strconcat(MEMBER_FIELD_PREFIX, members->self.name, NULL);
    feed_store_exchange_one(members->store, field, &(struct feed_record){.arrived_ms = clock_wall_ms()});
}

static bool is_missing(struct group_members *members, const char *field)
{
    struct feed_record record = {0};
    return feed_store_exchange_one(members->store, field, &record) && record.arrived_ms == 0;
}

/* Empty if Kafka doesn't answer: then no member reads. */
static void list_missing(struct group_members *members)
{
    g_ptr_array_set_size(members->missing, 0);
    g_autoptr(GArray) others = g_array_new(false, false, sizeof(struct member));
    struct error unreported;
    if (!roster_list(&members->roster, &members->self, others, &unreported))
        return;
    for (unsigned i = 0; i < others->len; i++) {
        g_autofree char *field =
            g_strconcat(MEMBER_FIELD_PREFIX, g_array_index(others, struct member, i).name, NULL);
        if (is_missing(members, field))
            g_ptr_array_add(members->missing, g_steal_pointer(&field));
    }
}

/* A member counts even if it has left since: it took its events with it. */
static enum members_verdict check(struct group_members *members)
{
    bool is_still_missing = false;
    for (unsigned i = 0; i < members->missing->len && !is_still_missing; i++)
        is_still_missing = is_missing(members, members->missing->pdata[i]);
    list_missing(members);
    return is_still_missing            ? MEMBERS_SOME_DONT_SHARE
           : members->missing->len > 0 ? MEMBERS_UNSURE
                                       : MEMBERS_ALL_SHARE;
}

enum members_verdict group_members_check(struct group_members *members, bool is_wanted, int64_t interval_ms)
{
    if (clock_monotonic_ms() >= members->next_announcement_ms) {
        announce(members);
        members->next_announcement_ms = clock_monotonic_ms() + interval_ms / ANNOUNCEMENTS_IN_INTERVAL;
    }
    if (clock_monotonic_ms() >= members->next_check_ms &&
        (is_wanted || members->next_check_ms == 0 || members->verdict != MEMBERS_ALL_SHARE)) {
        members->verdict = check(members);
        members->next_check_ms = clock_monotonic_ms() + interval_ms;
    }
    return members->verdict;
}
