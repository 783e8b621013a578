#include "worker/write_behind/stream/page.h"

#include "common/write/message.h"

enum { PAGE_MOST_BYTES = 1 << 20, UNREADABLE_ENTRY_MOST_BYTES = 64 << 10 };

/* XRANGE can be limited only by count, and Redis copies all that it returns, so this asks for a few at a
 * time. The answer is why it ended, and then an id and a content for each entry. It is 'large' if it would
 * need an entry above the page's size and may not take one. An entry without the field "write" gets a content
 * that is no write message, so that it becomes a dead letter that shows what it held. */
static const char PAGE_SCRIPT[] =
    "local from, backwards, count, least = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3]), tonumber(ARGV[4])\n"
    "local most, large, clip, shown = tonumber(ARGV[5]), ARGV[6] == '1', tonumber(ARGV[7]), "
    "tonumber(ARGV[8])\n"
    "local function content(fields)\n"
    "  for i = 1, #fields, 2 do if fields[i] == 'write' then return fields[i + 1] end end\n"
    "  local text = 'a stream entry without the field \"write\":'\n"
    "  for i = 1, #fields do\n"
    "    if #text >= shown then break end\n"
    "    text = text .. (i % 2 == 1 and ' ' or '=') .. fields[i]\n"
    "  end\n"
    "  return text\n"
    "end\n"
    "local page, taken, size = {'more'}, 0, 0\n"
    "while taken < count do\n"
    "  local step, entries = math.min(count - taken, large and 1 or 8)\n"
    "  if backwards then entries = redis.call('XREVRANGE', KEYS[1], from, '-', 'COUNT', step)\n"
    "  else entries = redis.call('XRANGE', KEYS[1], from, '+', 'COUNT', step) end\n"
    "  for i = 1, #entries do\n"
    "    local text = content(entries[i][2])\n"
    "    if taken >= least and size + #text > most then return page end\n"
    "    if #text > most and not large then return {'large'} end\n"
    "    if #text > clip then text = string.sub(text, 1, clip) end\n"
    "    taken, size = taken + 1, size + #text\n"
    "    page[2 * taken], page[2 * taken + 1] = entries[i][1], text\n"
    "  end\n"
    "  if #entries < step then page[1] = 'end' break end\n"
    "  from = '(' .. entries[step][1]\n"
    "end\n"
    "return page";

/* Keeps the memory for large entries from growing with the number of threads. */
static GRecMutex large_pages;

void stream_page_clear(struct stream_page *page)
{
    arena_free(&page->arena);
    if (page->is_large)
        g_rec_mutex_unlock(&large_pages);
    *page = (struct stream_page){0};
}

static bool parse_entry(const redisReply *id, const redisReply *content, struct source_message *message)
{
    if (id->type != REDIS_REPLY_STRING || content->type != REDIS_REPLY_STRING)
        return false;
    char *dash = NULL;
    message->major = g_ascii_strtoull(id->str, &dash, 10);
    message->minor = g_ascii_strtoull(dash + (*dash == '-'), NULL, 10);
    message->timestamp_ms = (int64_t)MIN(message->major, INT64_MAX);
    message->bytes = content->str;
    message->length = content->len;
    return true;
}

static struct text spell(struct stream_page *page, size_t number)
{
    return text_from(arena_format(&page->arena, "%zu", number));
}

static const redisReply *ask(struct stream_access *access, bool backwards, const struct position *from,
                             bool inclusive, size_t count, struct stream_page *page)
{
    if (!access->page_script.source)
        redis_script_init(&access->page_script, PAGE_SCRIPT);
    const char *start =
        arena_format(&page->arena, "%s%s", inclusive ? "" : "(", position_format(SOURCE_STREAM, from).text);
    redisReply *reply = stream_call(
        access, &access->page_script,
        REDIS_COMMAND(TEXT("1"), access->key, text_from(start), spell(page, backwards), spell(page, count),
                      spell(page, inclusive ? 2 : 1), spell(page, PAGE_MOST_BYTES),
                      spell(page, page->is_large), spell(page, (size_t)WRITE_MESSAGE_MOST_BYTES + 1),
                      spell(page, UNREADABLE_ENTRY_MOST_BYTES)));
    if (!reply)
        return NULL;
    arena_adopt(&page->arena, reply, freeReplyObject);
    return redis_reply_is_array(reply, 1) || stream_fail_on_odd_reply(access) ? reply : NULL;
}

static bool read_page(struct stream_access *access, bool backwards, const struct position *from,
                      bool inclusive, size_t count, struct stream_page *page)
{
    stream_page_clear(page);
    const redisReply *reply = ask(access, backwards, from, inclusive, count, page);
    if (reply && text_is(redis_reply_text(reply->element[0]), "large")) {
        g_rec_mutex_lock(&large_pages);
        page->is_large = true;
        reply = ask(access, backwards, from, inclusive, count, page);
    }
    if (!reply)
        return false;
    page->is_last = text_is(redis_reply_text(reply->element[0]), "end");
    page->entries = ARENA_NEW(&page->arena, struct source_message, reply->elements / 2);
    for (size_t i = 1; i + 1 < reply->elements; i += 2) {
        if (!parse_entry(reply->element[i], reply->element[i + 1], &page->entries[page->count]))
            return stream_fail_on_odd_reply(access);
        page->size += page->entries[page->count++].length;
    }
    return true;
}

bool stream_read(struct stream_access *access, const struct position *from, bool inclusive, size_t count,
                 struct stream_page *page)
{
    return read_page(access, false, from, inclusive, count, page);
}

bool stream_read_back(struct stream_access *access, const struct position *from, bool inclusive, size_t count,
                      struct stream_page *page)
{
    return read_page(access, true, from, inclusive, count, page);
}
