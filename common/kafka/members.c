#include "common/kafka/members.h"

#include "common/background.h"
#include "common/clock.h"
#include "common/kafka/query.h"
#include "common/log.h"
#include "common/problems.h"
#include "common/timer.h"

enum {
    OUTSIDE_LOOK_MS = 1000,
    ALONE_LOOK_MS = 5000,
    FIRST_LOOK_PATIENCE_MS = 3000,
    RENEW_NOTE_MS = MEMBER_NOTE_KEPT_MS / 24,
};

#define ADVICE \
    "Give each deployment its own kafka.group; to move a group, stop or move its other instances too"

#define UNCOMPARED \
    "the account may not describe the group %s, so a member with other servers or rules would go unnoticed"
#define UNCOMPARED_ADVICE "Allow it to describe the group"

/* The job's thread owns this while it runs. */
struct look {
    struct roster roster;
    struct member self;
    GArray *others;
    bool is_listed, is_read;
    bool owes_note;   /* it has had company since it last wrote one */
    bool has_written; /* ever */
    struct error error;
};

struct members {
    struct members_options options;
    struct event_base *base;
    struct agreement agreement;
    struct look look;
    struct background_job *job;
    struct timer *next_look, *patience;
    bool is_look_wanted, was_assigned;
    bool has_decided, may_join;
    bool is_outside; /* by the last verdict, which has to last before it is the first decision */
    bool has_dissenter, has_warned;
    struct mixed_rules mixed;
    int64_t company_ms; /* when the group last had another member */
};

static bool is_current(const struct member *stored, const struct member_note *note, int64_t wall_ms)
{
    return stored->has_note && stored->note.rules == note->rules &&
           stored->note.mixed_until_ms == note->mixed_until_ms &&
           wall_ms - stored->note.written_ms < RENEW_NOTE_MS;
}

static void take_look(void *context)
{
    struct members *members = context;
    const struct member_store *store = &members->options.store;
    struct look *look = &members->look;
    g_array_set_size(look->others, 0);
    look->is_listed = roster_list(&look->roster, &look->self, look->others, &look->error);
    size_t count = look->others->len;
    look->owes_note |= count > 0 || !look->is_listed;
    g_array_append_val(look->others, look->self);
    struct member *all = (struct member *)look->others->data;
    g_autofree char *cluster_id = kafka_cluster_id(look->roster.client);
    look->is_read = store->read(store->context, cluster_id, all, count + 1, &look->error);
    const struct member stored = all[count];
    g_array_set_size(look->others, count);
    look->self.note.written_ms = clock_wall_ms();
    if (!look->is_read ||
        (!look->owes_note && is_current(&stored, &look->self.note, look->self.note.written_ms)))
        return;
    look->is_read = store->write(store->context, &look->self, !look->has_written, &look->error);
    look->has_written |= look->is_read;
    look->owes_note &= !look->is_read;
}

static void decide(struct members *members, bool may_join)
{
    members->agreement.may_join = may_join;
    if (members->has_decided && may_join == members->may_join)
        return;
    if (members->has_decided && may_join)
        log_info("%s: joining the group %s", members->options.part, members->options.roster.group_id);
    members->has_decided = true;
    members->may_join = may_join;
    members->options.decided(members->options.context, may_join);
}

/* A server that is away must not keep the work from starting. */
static void stop_waiting(void *context)
{
    struct members *members = context;
    if (!members->has_decided && !members->is_outside)
        decide(members, true);
}

static bool is_standing_by(const struct members *members)
{
    return members->has_decided && !members->may_join;
}

/* Returns whether there is one that has lasted. */
static bool report_stranger(struct members *members, const struct verdict *verdict)
{
    const struct members_options *options = &members->options;
    const char *group_id = options->roster.group_id;
    bool is_outside = !members->agreement.may_join;
    /* After a flush or a failover, a note is missing for a moment. */
    int64_t limit_ms = is_outside ? MIN(problem_patience_ms(), AGREEMENT_DOUBT_MS) : problem_patience_ms();
    if (is_outside && !members->is_outside)
        log_info("%s: waiting for a sign that the member of the group %s at %s uses this %s too",
                 options->part, group_id, verdict->stranger->host, options->store.name);
    members->is_outside = is_outside;
    bool has_lasted = verdict->stranger && (verdict->stranger_ms >= limit_ms || is_standing_by(members));
    if (!has_lasted)
        problem_clear("members_differ", group_id);
    else
        problem_raise("members_differ", group_id,
                      "%s: the member of the group %s at %s uses a different %s, or has stopped using this "
                      "one, so %s. " ADVICE,
                      options->part, group_id, verdict->stranger->host, options->store.name,
                      is_outside ? "this instance takes no partitions"
                                 : "this one misses what that member reads");
    return has_lasted;
}

static void report_rules(struct members *members, const struct verdict *verdict)
{
    const char *part = members->options.part, *group_id = members->options.roster.group_id;
    if (verdict->dissenter && !members->has_dissenter)
        log_info("%s: the member at %s has other rules, as in a rolling change", part,
                 verdict->dissenter->host);
    members->has_dissenter = verdict->dissenter;
    if (verdict->dissenter && verdict->dissent_ms >= problem_patience_ms())
        problem_raise(
            "rules_differ", group_id,
            "%s: the member of the group %s at %s has different rules or topics, so each misses keys in "
            "the other's partitions. Give all the same file, or give each deployment its own kafka.group",
            part, group_id, verdict->dissenter->host);
    else
        problem_clear("rules_differ", group_id);
    const struct member_note *own = &members->agreement.self.note;
    members->mixed = (struct mixed_rules){own->mixed_from_ms, own->mixed_until_ms,
                                          members->agreement.has_joined && !verdict->dissenter};
}

static void finish_look(void *context)
{
    struct members *members = context;
    const struct look *look = &members->look;
    members->job = NULL;
    if (look->others->len > 0)
        members->company_ms = clock_monotonic_ms();
    /* The others may only be restarting, and would then find their group taken. */
    bool must_wait = is_standing_by(members) && look->others->len == 0 &&
                     clock_monotonic_ms() - members->company_ms < problem_patience_ms() / 2;
    if (look->is_listed && look->is_read && !must_wait) {
        const struct verdict verdict =
            agreement_judge(&members->agreement, (struct member *)look->others->data, look->others->len,
                            clock_monotonic_ms(), clock_wall_ms());
        report_rules(members, &verdict);
        if (report_stranger(members, &verdict) || !members->is_outside)
            decide(members, !members->is_outside);
    } else {
        agreement_excuse(&members->agreement, clock_monotonic_ms());
        stop_waiting(members);
    }
    const char *group_id = members->options.roster.group_id;
    if (look->is_listed)
        problem_clear("members_uncompared", group_id);
    else if (look->roster.is_refused)
        problem_raise("members_uncompared", group_id, "%s: " UNCOMPARED ". " UNCOMPARED_ADVICE,
                      members->options.part, group_id);
    bool is_blind = look->others->len > 0 && !look->is_read;
    if (is_blind && !members->has_warned)
        log_warning("%s: cannot compare this instance with the group's others: %s", members->options.part,
                    look->error.message);
    members->has_warned = is_blind;
    timer_fire_within(members->next_look, members->is_look_wanted                    ? 0
                                          : members->is_outside                      ? OUTSIDE_LOOK_MS
                                          : look->others->len > 0 || look->owes_note ? AGREEMENT_LOOK_MS
                                                                                     : ALONE_LOOK_MS);
}

static void start_look(void *context)
{
    struct members *members = context;
    members->is_look_wanted = members->job;
    if (members->job)
        return;
    members->agreement.has_joined = members->was_assigned;
    members->look.self = members->agreement.self;
    members->job = background_start(members->base, take_look, finish_look, members);
}

struct members *members_new(struct event_base *base, const struct members_options *options)
{
    struct members *members = g_new(struct members, 1);
    *members = (struct members){
        .options = *options,
        .base = base,
        .look = {.roster = options->roster, .others = g_array_new(false, false, sizeof(struct member))},
        .next_look = timer_new(base, start_look, members),
        .patience = timer_new(base, stop_waiting, members)};
    agreement_init(&members->agreement, &options->self);
    timer_fire_within(members->next_look, 0);
    timer_fire_within(members->patience, FIRST_LOOK_PATIENCE_MS);
    return members;
}

void members_free(struct members *members)
{
    if (!members)
        return;
    background_join(members->job);
    timer_free(members->next_look);
    timer_free(members->patience);
    agreement_clear(&members->agreement);
    g_array_unref(members->look.others);
    g_free(members);
}

void members_note_assignment(struct members *members)
{
    members->was_assigned = true;
    timer_fire_within(members->next_look, 0);
}

void members_set_rules(struct members *members, uint64_t rules)
{
    members->agreement.self.note.rules = rules;
    timer_fire_within(members->next_look, 0);
}

struct mixed_rules members_mixed_rules(const struct members *members)
{
    return members->mixed;
}

static void compare(const struct member *all, size_t count, const char *group_id, const char *store,
                    uint64_t rules, struct findings *findings)
{
    const struct member *first = NULL;
    bool are_mixed = false;
    for (const struct member *member = all; member < all + count; member++) {
        if (!member->has_note) {
            findings_fault(findings, ADVICE, "the member of the group %s at %s uses a different %s", group_id,
                           member->host, store);
            return;
        }
        if (!*member->name)
            continue;
        first = first ? first : member;
        are_mixed |= member->note.rules != first->note.rules;
    }
    findings_ok(findings, "the running members of the group %s use this %s", group_id, store);
    if (are_mixed)
        findings_warn(findings, "Finish the rolling change, or give each deployment its own kafka.group",
                      "the members of the group %s have different rules or topics", group_id);
    else if (first && first->note.rules != rules)
        findings_note(findings,
                      "the members of the group %s run with rules or topics different from this file's",
                      group_id);
}

void members_check(const struct kafka_settings *settings, const char *group_id,
                   const struct member_store *store, uint64_t rules, struct findings *findings)
{
    struct error error;
    struct roster roster = {
        .settings = settings, .client = kafka_query_open(settings, group_id, &error), .group_id = group_id};
    g_autoptr(GArray) all = g_array_new(false, false, sizeof(struct member));
    bool has_members = roster.client && roster_list(&roster, NULL, all, &error) && all->len > 0;
    if (roster.is_refused)
        findings_warn(findings, UNCOMPARED_ADVICE, UNCOMPARED, group_id);
    g_autofree char *cluster_id = has_members ? kafka_cluster_id(roster.client) : NULL;
    if (has_members && store->read(store->context, cluster_id, (struct member *)all->data, all->len, &error))
        compare((struct member *)all->data, all->len, group_id, store->name, rules, findings);
    g_clear_pointer(&roster.client, rd_kafka_destroy);
}
