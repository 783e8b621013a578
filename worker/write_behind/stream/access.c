#include "worker/write_behind/stream/access.h"

#include <glib.h>
#include <inttypes.h>

#include "common/redis/slot.h"

enum { AWAIT_MS = 250 };

/* A full Redis refuses the SET, yet only reading and trimming can relieve it. The checkpoint keeps two
 * readers from applying anything twice. */
static const char OWN_SCRIPT[] =
    "local owner = redis.call('GET', KEYS[1])\n"
    "if owner == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end\n"
    "if owner then return 0 end\n"
    "local set = redis.pcall('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])\n"
    "if set.err and not string.find(set.err, 'OOM') then return set end\n"
    "return set.err and 1 or 2";

static const char START_SCRIPT[] =
    "local start = redis.call('GET', KEYS[1])\n"
    "if not start and ARGV[2] == '1' then redis.pcall('SET', KEYS[1], ARGV[1], 'EX', 7 * 86400) end\n"
    "return start or ARGV[1]";

static const char DISOWN_SCRIPT[] =
    "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0";

/* Each call removes a bounded number, so that Redis isn't blocked after an outage. */
static const char TRIM_SCRIPT[] =
    "local flushed, aged, most = ARGV[1], ARGV[2], 200000\n"
    "if #redis.call('XRANGE', KEYS[1], flushed, flushed) == 0 then return 0 end\n"
    "local removed = redis.call('XTRIM', KEYS[1], 'MINID', '~', aged, 'LIMIT', most)\n"
    "if removed > most / 2 then return removed end\n"
    "removed = removed + redis.call('XTRIM', KEYS[1], 'MINID', aged)\n"
    "local excess = math.min(redis.call('XLEN', KEYS[1]) - ARGV[3], most)\n"
    "if excess <= 0 then return removed end\n"
    "return removed + redis.call('XTRIM', KEYS[1], 'MINID', '~', flushed, 'LIMIT', excess)";

void stream_access_init(struct stream_access *access, const struct redis_settings *settings,
                        struct redis_client *client, const char *key)
{
    const char *tag = redis_tag_for_slot(redis_slot_of(text_from(key)));
    *access = (struct stream_access){
        .settings = settings,
        .client = client,
        .key = text_from(key),
        .owner_key = g_strdup_printf("cachewarden:owner:{%s}:%s", tag, key), /* on the stream's own node */
        .start_key = g_strdup_printf("cachewarden:start:{%s}:%s", tag, key),
    };
    redis_script_init(&access->own_script, OWN_SCRIPT);
    redis_script_init(&access->disown_script, DISOWN_SCRIPT);
    redis_script_init(&access->start_script, START_SCRIPT);
    redis_script_init(&access->trim_script, TRIM_SCRIPT);
}

void stream_access_clear(struct stream_access *access)
{
    g_free(access->start_key);
    g_free(access->owner_key);
}

const char *stream_node_name(struct stream_access *access, bool is_reachable)
{
    struct error ignored;
    const struct redis_map *map = is_reachable ? redis_client_map(access->client, &ignored) : NULL;
    if (map)
        return map->primaries[map->is_cluster ? MAX(map->owners[redis_slot_of(access->key)], 0) : 0].name;
    const struct redis_settings *settings = access->settings;
    return settings->sentinel ? settings->sentinel->addresses[0].name : settings->seeds[0].name;
}

redisReply *stream_call(struct stream_access *access, const struct redis_script *script,
                        struct redis_command command)
{
    struct redis_call one = {.key = access->key, .command = command, .script = script};
    access->was_refused = false;
    if (!redis_client_pipeline(access->client, &one, 1, &access->failure))
        return NULL;
    enum redis_verdict verdict = redis_reply_verdict(one.reply);
    if (verdict == REDIS_DONE)
        return one.reply;
    redis_reply_fail(one.reply, &access->failure);
    access->was_refused = verdict == REDIS_KEY_REFUSED || verdict == REDIS_FAILED;
    freeReplyObject(one.reply);
    return NULL;
}

static bool call_for_integer(struct stream_access *access, const struct redis_script *script,
                             struct redis_command command, int64_t *integer)
{
    g_autoptr(redisReply) reply = stream_call(access, script, command);
    if (!reply)
        return false;
    *integer = reply->integer;
    return true;
}

bool stream_fail_on_odd_reply(struct stream_access *access)
{
    access->was_refused = true;
    return error_set(&access->failure, "Redis gave an unexpected reply to a stream command");
}

/* The value that follows a name in a flat array of names and values, or NULL. */
static const redisReply *find_field(const redisReply *fields, const char *name)
{
    for (size_t i = 0; redis_reply_is_array(fields, i + 2); i += 2) {
        if (text_is(redis_reply_text(fields->element[i]), name))
            return fields->element[i + 1];
    }
    return NULL;
}

bool stream_await(struct stream_access *access, const struct position *after)
{
    g_autofree char *wait = g_strdup_printf("%" PRId64, CLAMP(access->settings->timeout_ms / 4, 1, AWAIT_MS));
    struct position_text id = position_format(SOURCE_STREAM, after);
    int64_t unused = 0;
    return call_for_integer(access, NULL,
                            REDIS_COMMAND(TEXT("XREAD"), TEXT("COUNT"), TEXT("1"), TEXT("BLOCK"),
                                          text_from(wait), TEXT("STREAMS"), access->key, text_from(id.text)),
                            &unused) ||
           access->failure.code == ERROR_INTERRUPTED;
}

bool stream_examine(struct stream_access *access, struct stream_facts *facts)
{
    *facts = (struct stream_facts){0};
    g_autoptr(redisReply) info =
        stream_call(access, NULL, REDIS_COMMAND(TEXT("XINFO"), TEXT("STREAM"), access->key));
    if (!info)
        return access->failure.code == ERROR_NOT_FOUND;
    const redisReply *last_id = find_field(info, "last-generated-id");
    const redisReply *length = find_field(info, "length");
    const redisReply *added = find_field(info, "entries-added"); /* from Redis 7 on */
    bool parsed =
        last_id && last_id->str && length && position_parse(SOURCE_STREAM, last_id->str, &facts->last_id);
    facts->was_trimmed = parsed && added && added->integer > length->integer;
    facts->may_be_trimmed = facts->was_trimmed || (parsed && !added);
    return parsed || stream_fail_on_odd_reply(access);
}

bool stream_length(struct stream_access *access, int64_t *length)
{
    return call_for_integer(access, NULL, REDIS_COMMAND(TEXT("XLEN"), access->key), length);
}

bool stream_server_time(struct stream_access *access, uint64_t *now_ms)
{
    g_autoptr(redisReply) time = stream_call(access, NULL, REDIS_COMMAND(TEXT("TIME")));
    if (!time)
        return false;
    bool parsed = redis_reply_is_array(time, 2) && time->element[0]->str && time->element[1]->str;
    if (parsed)
        *now_ms = g_ascii_strtoull(time->element[0]->str, NULL, 10) * 1000 +
                  g_ascii_strtoull(time->element[1]->str, NULL, 10) / 1000;
    return parsed || stream_fail_on_odd_reply(access);
}

bool stream_agree_on_start(struct stream_access *access, bool stores, struct position *start)
{
    struct position_text id = position_format(SOURCE_STREAM, start);
    g_autoptr(redisReply) reply =
        stream_call(access, &access->start_script,
                    REDIS_COMMAND(TEXT("1"), text_from(access->start_key), text_from(id.text),
                                  text_from(stores ? "1" : "0")));
    if (!reply)
        return false;
    bool parsed = reply->type == REDIS_REPLY_STRING && position_parse(SOURCE_STREAM, reply->str, start);
    return parsed || stream_fail_on_odd_reply(access);
}

bool stream_own(struct stream_access *access, const char *owner, int64_t lifetime_ms,
                enum ownership *ownership)
{
    g_autofree char *lifetime = g_strdup_printf("%" PRId64, lifetime_ms);
    int64_t answer = 0;
    bool asked = call_for_integer(
        access, &access->own_script,
        REDIS_COMMAND(TEXT("1"), text_from(access->owner_key), text_from(owner), text_from(lifetime)),
        &answer);
    *ownership = (enum ownership)answer;
    return asked;
}

bool stream_disown(struct stream_access *access, const char *owner)
{
    int64_t unused = 0;
    return call_for_integer(access, &access->disown_script,
                            REDIS_COMMAND(TEXT("1"), text_from(access->owner_key), text_from(owner)),
                            &unused);
}

bool stream_trim(struct stream_access *access, const struct position *flushed, const struct position *aged,
                 int64_t longest, int64_t *removed)
{
    struct position_text flushed_id = position_format(SOURCE_STREAM, flushed);
    struct position_text aged_id = position_format(SOURCE_STREAM, aged);
    g_autofree char *limit = g_strdup_printf("%" PRId64, longest);
    return call_for_integer(access, &access->trim_script,
                            REDIS_COMMAND(TEXT("1"), access->key, text_from(flushed_id.text),
                                          text_from(aged->known ? aged_id.text : "0-0"), text_from(limit)),
                            removed);
}

/* INFO, because hosted services block CONFIG. */
bool stream_find_unsafe_policy(struct stream_access *access, char policy[STREAM_POLICY_SIZE])
{
    policy[0] = '\0';
    g_autoptr(redisReply) info = stream_call(access, NULL, REDIS_COMMAND(TEXT("INFO"), TEXT("memory")));
    if (!info)
        return false;
    struct text found = redis_info_field(info, "maxmemory_policy");
    if (text_starts_with(found, TEXT("allkeys")))
        g_snprintf(policy, STREAM_POLICY_SIZE, "%.*s", TEXT_FORMAT(found));
    return true;
}
