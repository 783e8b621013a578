#include <math.h>

#include "common/hash_table.h"
#include "common/metrics.h"
#include "worker/doctor/examine.h"
#include "worker/doctor/vitals.h"

METRIC(hit_metric, METRIC_GAUGE, "redis_hit_ratio",
       "The share of this node's key look-ups that hit, over the last `doctor.every`. Absent under 100 "
       "look-ups.",
       "node");
METRIC(memory_metric, METRIC_GAUGE, "redis_memory_ratio",
       "This node's used memory as a share of `maxmemory`. Absent if there is no limit.", "node");
METRIC(fragmentation_metric, METRIC_GAUGE, "redis_fragmentation_ratio",
       "This node's resident memory divided by its used memory. A nearly empty node has a high ratio.",
       "node");
METRIC(waste_metric, METRIC_GAUGE, "redis_fragmentation_bytes",
       "This node's resident memory less its used memory.", "node");

struct doctor_settings {
    int64_t every_ms;
};

static void set_ratio(struct metric *metric, const char *node, double part, double whole, bool is_known)
{
    if (is_known && !isnan(part))
        series_set(metric_series(metric, node), part / whole);
    else
        series_hide(metric_series(metric, node));
}

static void publish(const char *node, const struct vitals *now, const struct vitals *last)
{
    double hits = last ? now->hits - last->hits : 0, misses = last ? now->misses - last->misses : 0;
    set_ratio(&hit_metric, node, hits, hits + misses,
              MIN(hits, misses) >= 0 && hits + misses >= FEWEST_READS);
    set_ratio(&memory_metric, node, now->used_memory, now->most_memory, now->most_memory > 0);
    series_set(metric_series(&fragmentation_metric, node), now->fragmentation_ratio);
    series_set(metric_series(&waste_metric, node), now->fragmentation_bytes);
}

/* Returns the next `last_vitals`, which are by node name, and frees these. */
static GHashTable *measure_nodes(struct session *session, GHashTable *last_vitals)
{
    AUTO_ARENA(arena);
    struct error error;
    struct address *nodes;
    size_t count = doctor_list_nodes(session, &nodes, &arena, &error);
    GHashTable *present = string_table_new(g_free);
    for (size_t i = 0; i < count && session_sleep(session, 0); i++) {
        struct vitals vitals;
        if (!vitals_read(session->redis, session->configuration->redis, nodes[i], &vitals, &error))
            continue;
        publish(nodes[i].name, &vitals, g_hash_table_lookup(last_vitals, nodes[i].name));
        g_hash_table_insert(present, g_strdup(nodes[i].name), g_memdup2(&vitals, sizeof vitals));
    }
    if (session_sleep(session, 0))
        session_report(session, count > 0 && g_hash_table_size(present) == count ? NULL : &error);
    struct metric *const metrics[] = {&hit_metric, &memory_metric, &fragmentation_metric, &waste_metric};
    FOR_EACH_KEY (char, node, last_vitals) {
        for (size_t i = 0; i < G_N_ELEMENTS(metrics) && !g_hash_table_contains(present, node); i++)
            series_hide(metric_series(metrics[i], node));
    }
    g_hash_table_destroy(last_vitals);
    return present;
}

static void *run(void *context)
{
    struct session *session = context;
    const struct doctor_settings *settings = configuration_part_settings(session->configuration, "doctor");
    g_autoptr(GHashTable) vitals = string_table_new(g_free);
    do
        vitals = measure_nodes(session, vitals);
    while (session_sleep(session, settings->every_ms));
    return NULL;
}

static bool validate(const struct configuration *configuration, struct error *error)
{
    return configuration_require(configuration->redis, "redis", "doctor", error);
}

static void check(const struct configuration *configuration, struct findings *findings)
{
    g_autoptr(session_t) session = session_new("doctor", configuration);
    AUTO_ARENA(arena);
    struct error error;
    struct address *nodes;
    struct vitals vitals;
    if (doctor_list_nodes(session, &nodes, &arena, &error) > 0 &&
        vitals_read(session->redis, configuration->redis, nodes[0], &vitals, &error))
        findings_ok(findings, "doctor can read INFO");
    else
        findings_fault(findings, "Check the redis section, and give the account +info.", "doctor: %s",
                       error.message);
}

static void *start(const struct configuration *configuration, bool dry_run, struct error *error)
{
    (void)dry_run, (void)error;
    struct session *session = session_new("doctor", configuration);
    session_start(session, run, session);
    return session;
}

static void describe(void *running, cJSON *status)
{
    session_describe(running, status);
}

static void stop(void *running, int64_t deadline_ms)
{
    (void)deadline_ms;
    session_free(running);
}

static const struct setting settings[] = {
    {SETTING("every", SETTING_DURATION, struct doctor_settings, every_ms), .fallback = "30s",
     .least = "100ms", .most = "1h", .help = "How often each node is sent `INFO`."},
    {0},
};
static const struct setting_section section = {sizeof(struct doctor_settings), settings, NULL};

PART(doctor_part) = {
    .name = "doctor",
    .help = "Publishes each Redis node's hit rate, memory share and fragmentation as metrics. The `doctor` "
            "command works without this section.",
    .section = &section,
    .validate = validate,
    .check = check,
    .start = start,
    .describe = describe,
    .stop = stop,
};
