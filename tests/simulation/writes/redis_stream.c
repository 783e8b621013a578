/* Also takes the place of worker/write_behind/stream/access.c and page.c. */
#include "tests/simulation/writes/redis_stream.h"

#include "common/clock.h"
#include "worker/write_behind/stream/page.h"

enum { AWAIT_MS = 250, FAILOVER_MS = 30 };

struct redis_client {
    uint64_t epoch;
    int restarts; /* as of when it connected */
};

struct stream_data stream_data;
static struct stream_data snapshot;
static int restarts;
static int64_t clock_lag_ms;

void redis_stream_begin(void)
{
    stream_data.count = stream_data.trimmed = 0;
    stream_data.owned_until_ms = clock_lag_ms = 0;
    snapshot = stream_data;
}

static uint64_t server_time_ms(void)
{
    return (uint64_t)(clock_wall_ms() - clock_lag_ms);
}

void redis_stream_add(int number, struct text value)
{
    struct source_message entry = {.major = server_time_ms(), .bytes = value.data, .length = value.size};
    const struct source_message *last =
        stream_data.count > 0 ? &stream_data.entries[stream_data.count - 1] : NULL;
    if (last && last->major >= entry.major) {
        entry.major = last->major;
        entry.minor = last->minor + 1;
    }
    entry.timestamp_ms = (int64_t)entry.major;
    trace("message %d is at %d-%d", number, (int)(entry.major % 1000000), (int)entry.minor);
    stream_data.entries[stream_data.count++] = entry;
    fibers_wake(&stream_data);
}

void redis_stream_take_snapshot(void)
{
    trace("Redis takes a snapshot of %d entries", stream_data.count);
    snapshot = stream_data;
}

void redis_stream_roll_back(void)
{
    clock_lag_ms += chance(20) ? pick(1000) : 0;
    trace("Redis goes back to its snapshot, with its clock %d ms behind", (int)clock_lag_ms);
    stream_data = snapshot;
    take_server_down(SERVER_REDIS, FAILOVER_MS);
    restarts++;
    run_for(FAILOVER_MS);
}

struct redis_client *redis_client_new(const struct redis_settings *settings)
{
    (void)settings;
    struct redis_client *client = g_new(struct redis_client, 1);
    *client = (struct redis_client){.restarts = restarts};
    return client;
}

void redis_client_free(struct redis_client *client)
{
    g_free(client);
}

uint64_t redis_client_epoch(const struct redis_client *client)
{
    return client->epoch;
}

/* The command's way to the server. After a restart, the client may connect again within the same call. */
static bool send_command(struct stream_access *access)
{
    struct redis_client *client = access->client;
    fiber_wait(NULL, chance(1) ? pick(300) : pick(2));
    bool has_restarted = client->restarts != restarts;
    client->restarts = restarts;
    client->epoch += has_restarted || !can_reach(SERVER_REDIS);
    access->was_refused = false;
    return (can_reach(SERVER_REDIS) && (!has_restarted || chance(50))) ||
           error_set(&access->failure, "the connection is lost");
}

static int compare_to(int index, const struct position *position)
{
    const struct source_message *entry = &stream_data.entries[index];
    return position_compare_numbers(&(struct position){.major = entry->major, .minor = entry->minor},
                                    position);
}

/* The first entry after the position, or with `inclusive` at it. */
static int first_from(const struct position *position, bool inclusive)
{
    int index = stream_data.count;
    while (index > stream_data.trimmed && compare_to(index - 1, position) > -inclusive)
        index--;
    return index;
}

static void fill_page(struct stream_page *page, int first, int step, size_t count)
{
    stream_page_clear(page);
    page->entries = ARENA_NEW(&page->arena, struct source_message, MIN(count, (size_t)stream_data.count));
    for (; first >= stream_data.trimmed && first < stream_data.count && page->count < count; first += step) {
        page->entries[page->count++] = stream_data.entries[first];
        page->size += stream_data.entries[first].length;
    }
    page->is_last = page->count < count;
}

bool stream_read(struct stream_access *access, const struct position *from, bool inclusive, size_t count,
                 struct stream_page *page)
{
    bool is_sent = send_command(access);
    fill_page(page, first_from(from, inclusive), 1, is_sent ? count : 0);
    return is_sent;
}

bool stream_read_back(struct stream_access *access, const struct position *from, bool inclusive, size_t count,
                      struct stream_page *page)
{
    bool is_sent = send_command(access);
    fill_page(page, first_from(from, !inclusive) - 1, -1, is_sent ? MIN(count, 3) : 0);
    return is_sent;
}

void stream_page_clear(struct stream_page *page)
{
    arena_free(&page->arena);
    *page = (struct stream_page){0};
}

bool stream_await(struct stream_access *access, const struct position *after)
{
    if (!this_process->is_dead && first_from(after, false) == stream_data.count)
        fiber_wait(&stream_data, AWAIT_MS);
    return send_command(access);
}

bool stream_examine(struct stream_access *access, struct stream_facts *facts)
{
    bool is_sent = send_command(access);
    *facts = (struct stream_facts){.may_be_trimmed = stream_data.trimmed > 0,
                                   .was_trimmed = stream_data.trimmed > 0};
    if (stream_data.count > 0) {
        const struct source_message *last = &stream_data.entries[stream_data.count - 1];
        facts->last_id = (struct position){.known = true, .major = last->major, .minor = last->minor};
    }
    return is_sent;
}

bool stream_length(struct stream_access *access, int64_t *length)
{
    bool is_sent = send_command(access);
    *length = stream_data.count - stream_data.trimmed;
    return is_sent;
}

bool stream_server_time(struct stream_access *access, uint64_t *now_ms)
{
    bool is_sent = send_command(access);
    *now_ms = server_time_ms();
    return is_sent;
}

static bool is_owned_by(const char *owner)
{
    return time_now_ms < stream_data.owned_until_ms && strcmp(stream_data.owner, owner) == 0;
}

bool stream_own(struct stream_access *access, const char *owner, int64_t lifetime_ms,
                enum ownership *ownership)
{
    if (!send_command(access))
        return false;
    *ownership = is_owned_by(owner)                         ? OWNERSHIP_RENEWED
                 : time_now_ms < stream_data.owned_until_ms ? OWNED_BY_ANOTHER
                                                            : OWNERSHIP_TAKEN;
    if (*ownership == OWNERSHIP_TAKEN)
        stream_data.owner = arena_copy(&schedule_arena, text_from(owner)).data;
    if (*ownership != OWNED_BY_ANOTHER)
        stream_data.owned_until_ms = time_now_ms + lifetime_ms;
    return true;
}

bool stream_disown(struct stream_access *access, const char *owner)
{
    bool is_sent = send_command(access);
    if (is_sent && is_owned_by(owner))
        stream_data.owned_until_ms = 0;
    return is_sent;
}

bool stream_trim(struct stream_access *access, const struct position *flushed, const struct position *aged,
                 int64_t longest, int64_t *removed)
{
    (void)longest;
    if (!send_command(access))
        return false;
    bool has_flushed = first_from(flushed, true) != first_from(flushed, false);
    *removed = has_flushed ? first_from(aged, true) - stream_data.trimmed : 0;
    stream_data.trimmed += (int)*removed;
    if (*removed > 0)
        trace("trims the stream to %d entries", stream_data.count - stream_data.trimmed);
    return true;
}

bool stream_find_unsafe_policy(struct stream_access *access, char policy[STREAM_POLICY_SIZE])
{
    policy[0] = '\0';
    return send_command(access);
}

const char *stream_node_name(struct stream_access *access, bool is_reachable)
{
    (void)access, (void)is_reachable;
    return "node";
}
