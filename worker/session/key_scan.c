#include "worker/session/key_scan.h"

#include "common/redis/scan.h"

enum { PAGE_KEYS = 500 };

static bool visit_page(struct key_scan *scan, const redisReply *page, struct error *error)
{
    AUTO_ARENA(arena);
    struct text *keys = ARENA_NEW(&arena, struct text, page->elements);
    g_autoptr(GHashTable) seen = g_hash_table_new(text_key_hash, text_key_equal);
    size_t count = 0;
    for (size_t i = 0; i < page->elements; i++) {
        keys[count] = redis_reply_text(page->element[i]);
        if (!g_hash_table_contains(seen, &keys[count]))
            g_hash_table_add(seen, &keys[count++]);
    }
    return count == 0 || scan->visit(scan, keys, count, error);
}

static bool step(struct key_scan *scan, struct session *session, struct text pattern,
                 char cursor[REDIS_CURSOR_SIZE], struct error *error)
{
    char count[16];
    int64_t piece = pacer_piece(scan->pacer, PAGE_KEYS);
    g_snprintf(count, sizeof count, "%d", (int)piece);
    if (!session_pace(session, scan->pacer, piece, error))
        return false;
    g_autoptr(redisReply) reply =
        redis_client_call_node(session->redis, scan->node,
                               REDIS_COMMAND(TEXT("SCAN"), text_from(cursor), TEXT("MATCH"), pattern,
                                             TEXT("COUNT"), text_from(count)),
                               error);
    if (!reply)
        return false;
    const redisReply *keys = redis_scan_read(reply, cursor, error);
    return keys ? visit_page(scan, keys, error) : error_prefix(error, "Redis at %s", scan->node.name);
}

bool key_scan_run(struct key_scan *scan, struct session *session, struct error *error)
{
    AUTO_ARENA(arena);
    struct text pattern = redis_scan_pattern(scan->prefix, &arena);
    char cursor[REDIS_CURSOR_SIZE];
    g_snprintf(cursor, sizeof cursor, "%u", scan->starts_at_random ? g_random_int() : 0);
    bool is_sound = true;
    for (int laps = 1 + scan->starts_at_random; is_sound && laps > 0 && !scan->is_enough;) {
        is_sound = step(scan, session, pattern, cursor, error);
        laps -= strcmp(cursor, "0") == 0;
    }
    return is_sound;
}

bool key_scan_run_everywhere(struct key_scan *scan, struct session *session, struct error *error)
{
    AUTO_ARENA(arena);
    struct address *primaries;
    size_t count = redis_client_primaries(session->redis, &primaries, &arena, error);
    bool is_sound = count > 0;
    for (size_t i = 0; is_sound && i < count; i++) {
        scan->node = primaries[i];
        scan->is_enough = false;
        is_sound = key_scan_run(scan, session, error);
    }
    return is_sound;
}

const char *key_printable(struct text key, struct arena *arena)
{
    char *printable = arena_allocate(arena, 4 * key.size + 1), *out = printable;
    for (const char *at = key.data, *end = key.data + key.size; at < end;) {
        gunichar character = g_utf8_get_char_validated(at, end - at);
        if (g_unichar_validate(character) && g_unichar_isprint(character) && character != '\\') {
            out += g_unichar_to_utf8(character, out);
            at = g_utf8_next_char(at);
        } else {
            out += g_snprintf(out, sizeof "\\x00", "\\x%02x", (unsigned char)*at++);
        }
    }
    *out = '\0';
    return printable;
}
