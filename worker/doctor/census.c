#include "worker/doctor/census.h"

#include "common/json/output.h"
#include "worker/doctor/diagnosis.h"
#include "worker/rules/protected_keys.h"
#include "worker/session/key_scan.h"

enum {
    RANKED_KEYS = 10,
    LONGEST_SHOWN_KEY = 200,
    KEPT_EXPIRIES = 200000,
    HOT_FREQUENCY = 50, /* about 10,000 recent reads, at the default lfu-log-factor */
    SMALLEST_BURST = 100,
    HARMFUL_PER_SECOND = 10000,
};

static const double most_lasting_share = 0.1, most_burst_share = 0.25;

/* The keys with the highest scores, highest first. */
struct ranking {
    struct ranked_key {
        char key[LONGEST_SHOWN_KEY];
        size_t key_size;
        int64_t score;
    } keys[RANKED_KEYS];
    size_t count;
    int64_t threshold, over_threshold;
};

struct census {
    int64_t keys, lasting_keys, expiring_keys;
    struct ranking biggest, hottest, biggest_lasting;
    GArray *expiries;
    struct arena arena;
};

struct census *census_new(int64_t big_key_bytes)
{
    struct census *census = g_new0(struct census, 1);
    census->biggest.threshold = big_key_bytes;
    census->hottest.threshold = HOT_FREQUENCY;
    census->expiries = g_array_new(false, false, sizeof(int64_t));
    return census;
}

void census_free(struct census *census)
{
    g_array_unref(census->expiries);
    arena_free(&census->arena);
    g_free(census);
}

static void rank(struct ranking *ranking, struct text key, int64_t score)
{
    ranking->over_threshold += score >= ranking->threshold;
    if (score == CENSUS_UNKNOWN ||
        (ranking->count == RANKED_KEYS && score <= ranking->keys[RANKED_KEYS - 1].score))
        return;
    ranking->count = MIN(ranking->count + 1, RANKED_KEYS);
    struct ranked_key *place = &ranking->keys[ranking->count - 1];
    for (; place > ranking->keys && place[-1].score < score; place--)
        place[0] = place[-1];
    *place = (struct ranked_key){.key_size = MIN(key.size, LONGEST_SHOWN_KEY), .score = score};
    memcpy(place->key, key.data, place->key_size);
}

void census_add(struct census *census, const struct key_facts *facts)
{
    census->keys++;
    rank(&census->biggest, facts->key, facts->bytes);
    rank(&census->hottest, facts->key, facts->frequency);
    if (facts->expires_in_ms != CENSUS_UNKNOWN) {
        /* SCAN's order is that of a hash, so the first keys are a fair sample. */
        if (census->expiring_keys++ < KEPT_EXPIRIES)
            g_array_append_vals(census->expiries, &facts->expires_in_ms, 1);
    } else if (protected_keys_role(NULL, facts->key) == KEY_OF_APPLICATION) {
        census->lasting_keys++;
        rank(&census->biggest_lasting, facts->key, MAX(facts->bytes, 0));
    }
}

/* Adds the keys at or above the threshold as an array, and returns the first key of all. */
static const char *list_keys(struct census *census, const struct ranking *ranking, const char *name,
                             const char *score_name, cJSON *diagnosis)
{
    cJSON *list = cJSON_AddArrayToObject(diagnosis, name);
    const char *first = "";
    for (size_t i = 0; i < ranking->count; i++) {
        const struct ranked_key *ranked = &ranking->keys[i];
        const char *key = key_printable((struct text){ranked->key, ranked->key_size}, &census->arena);
        first = i == 0 ? key : first;
        if (ranked->score < ranking->threshold)
            break;
        cJSON *entry = json_append_object(list);
        cJSON_AddStringToObject(entry, "key", key);
        cJSON_AddNumberToObject(entry, score_name, (double)ranked->score);
    }
    return first;
}

static void judge_big_keys(struct census *census, cJSON *diagnosis)
{
    const struct ranking *biggest = &census->biggest;
    const char *key = list_keys(census, biggest, "big_keys", "bytes", diagnosis);
    const char *advice = "A big key blocks Redis while it is read or moved: split it into keys by field or "
                         "page, or compress it.";
    if (biggest->count == 0)
        diagnosis_skip(diagnosis, "big_keys", "big keys can't be found, because MEMORY USAGE is refused");
    else
        diagnosis_add(diagnosis, "big_keys", biggest->over_threshold > 0 ? advice : NULL,
                      "big keys: %" G_GINT64_FORMAT "; the biggest is %s, with %" G_GINT64_FORMAT " bytes",
                      biggest->over_threshold, key, biggest->keys[0].score);
}

static void judge_hot_keys(struct census *census, cJSON *diagnosis)
{
    const struct ranking *hottest = &census->hottest;
    const char *key = list_keys(census, hottest, "hot_keys", "frequency", diagnosis);
    const char *advice =
        "Give a hot key a refresh rule or logical expiry, and spread its reads with copies or a local cache.";
    if (hottest->count == 0)
        diagnosis_skip(diagnosis, "hot_keys",
                       "hot keys can't be found: it takes an lfu maxmemory-policy, and OBJECT FREQ");
    else
        diagnosis_add(diagnosis, "hot_keys", hottest->over_threshold > 0 ? advice : NULL,
                      "hot keys: %" G_GINT64_FORMAT "; the hottest is %s, with frequency %" G_GINT64_FORMAT
                      " of 255",
                      hottest->over_threshold, key, hottest->keys[0].score);
}

static void judge_lasting_keys(struct census *census, cJSON *diagnosis)
{
    const char *key = list_keys(census, &census->biggest_lasting, "no_ttl_keys", "bytes", diagnosis);
    double share = (double)census->lasting_keys / (double)census->keys;
    const char *advice =
        "Give cached values a TTL: it bounds how long a missed invalidation lasts, and volatile "
        "policies evict nothing else.";
    cJSON_AddNumberToObject(diagnosis, "no_ttl_ratio", share);
    diagnosis_add(diagnosis, "no_ttl", share > most_lasting_share ? advice : NULL,
                  "keys with no TTL: %.1f%%%s%s", 100 * share, *key ? ", such as " : "", key);
}

static int compare_times(const void *left, const void *right)
{
    return (*(const int64_t *)left > *(const int64_t *)right) -
           (*(const int64_t *)left < *(const int64_t *)right);
}

struct burst {
    double keys;
    int64_t starts_in_ms, width_ms;
};

/* The fullest window of a second, or of `share` of the time until it if that is longer. */
static struct burst find_burst(const GArray *expiries, double share)
{
    const int64_t *times = (const int64_t *)expiries->data;
    struct burst fullest = {0};
    for (size_t first = 0, end = 0; first < expiries->len; first++) {
        int64_t width_ms = MAX(1000, (int64_t)(share * (double)times[first]));
        while (end < expiries->len && times[end] < times[first] + width_ms)
            end++;
        if ((double)(end - first) > fullest.keys)
            fullest = (struct burst){(double)(end - first), times[first], times[end - 1] - times[first]};
    }
    return fullest;
}

/* With 10% of jitter, a window of 1% of the TTL holds a tenth of the keys that were filled together. */
static void judge_bursts(struct census *census, double node_keys, cJSON *diagnosis)
{
    if (census->expiries->len == 0) {
        diagnosis_add(diagnosis, "ttl_burst", NULL, "no TTLs end together");
        return;
    }
    g_array_sort(census->expiries, compare_times);
    double sampled = census->expiries->len;
    double scale = MAX(node_keys / (double)census->keys, 1) * (double)census->expiring_keys / sampled;
    struct burst burst = find_burst(census->expiries, 0.01);
    bool is_harmful = burst.keys >= SMALLEST_BURST && burst.keys > most_burst_share * sampled;
    if (!is_harmful) {
        burst = find_burst(census->expiries, 0);
        is_harmful = burst.keys >= SMALLEST_BURST && burst.keys * scale >= HARMFUL_PER_SECOND;
    }
    cJSON_AddNumberToObject(diagnosis, "ttl_burst_keys", (double)(int64_t)(burst.keys * scale));
    diagnosis_add(
        diagnosis, "ttl_burst",
        is_harmful ? "Their misses will reach the database at once: add jitter to the TTLs, as fill.lua does."
                   : NULL,
        "TTLs that end together: about %.0f keys within %.0f s, %.0f s from now", burst.keys * scale,
        MAX((double)burst.width_ms / 1000, 1), (double)burst.starts_in_ms / 1000);
}

void census_judge(struct census *census, double node_keys, cJSON *diagnosis)
{
    cJSON_AddNumberToObject(diagnosis, "sampled_keys", (double)census->keys);
    if (census->keys == 0)
        return;
    judge_big_keys(census, diagnosis);
    judge_hot_keys(census, diagnosis);
    judge_lasting_keys(census, diagnosis);
    judge_bursts(census, node_keys, diagnosis);
}
