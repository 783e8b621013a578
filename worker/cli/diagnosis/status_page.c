#include "worker/cli/diagnosis/status.h"

#include <math.h>

#include "common/arena.h"
#include "common/log.h"

enum { MOST_ROWS = 20, MOST_COLUMNS = 12, LABEL_WIDTH = 26 };

struct page {
    GString *out;
    struct arena arena;
};

static const char *keep(struct page *page, char *text)
{
    return arena_adopt(&page->arena, text, g_free);
}

static const char *spell_seconds(struct page *page, double seconds)
{
    long whole = (long)seconds;
    if (seconds < 60)
        return arena_format(&page->arena, seconds < 10 ? "%.1fs" : "%.0fs", seconds);
    if (seconds < 3600)
        return arena_format(&page->arena, "%ldm%02lds", whole / 60, whole % 60);
    if (seconds < 86400)
        return arena_format(&page->arena, "%ldh%02ldm", whole / 3600, whole / 60 % 60);
    return arena_format(&page->arena, "%ldd%02ldh", whole / 86400, whole / 3600 % 24);
}

/* A NaN is printed as null. */
static bool is_unknown(const cJSON *item)
{
    return cJSON_IsNull(item) || (cJSON_IsNumber(item) && isnan(item->valuedouble));
}

static const char *spell_value(struct page *page, const cJSON *item)
{
    if (is_unknown(item))
        return "unknown";
    if (cJSON_IsString(item))
        return keep(page, log_on_one_line(item->valuestring));
    if (cJSON_IsBool(item))
        return cJSON_IsTrue(item) ? "yes" : "no";
    if (!cJSON_IsNumber(item))
        return "-";
    if (g_str_has_suffix(item->string, "_seconds"))
        return spell_seconds(page, item->valuedouble);
    if (g_str_has_suffix(item->string, "_bytes"))
        return keep(page, g_format_size_full((guint64)item->valuedouble, G_FORMAT_SIZE_IEC_UNITS));
    return arena_format(&page->arena, "%.15g", item->valuedouble);
}

static const char *spell_member(struct page *page, const cJSON *object, const char *name)
{
    return spell_value(page, cJSON_GetObjectItem(object, name));
}

/* The value shows the unit. */
static const char *spell_name(struct page *page, const char *name)
{
    if (strcmp(name, "state_seconds") == 0)
        return "for";
    GString *label = g_string_new(name);
    g_string_replace(label, "_seconds", "", 1);
    g_string_replace(label, "_bytes", "", 1);
    g_string_replace(label, "_", " ", 0);
    return keep(page, g_string_free(label, FALSE));
}

static double number_in(const cJSON *object, const char *name)
{
    const cJSON *item = cJSON_GetObjectItem(object, name);
    return cJSON_IsNumber(item) ? item->valuedouble : 0;
}

static bool is_in_state(const cJSON *object, const char *state)
{
    return g_strcmp0(cJSON_GetStringValue(cJSON_GetObjectItem(object, "state")), state) == 0;
}

static void append_concerns_of(struct page *page, const char *subject, const cJSON *object)
{
    GString *out = page->out;
    if (cJSON_HasObjectItem(object, "error"))
        g_string_append_printf(out, "  ! %s: %s\n", subject, spell_member(page, object, "error"));
    if (cJSON_IsFalse(cJSON_GetObjectItem(object, "ready")))
        g_string_append_printf(out, "  ! %s is not ready\n", subject);
    if (is_in_state(object, "full") || cJSON_IsTrue(cJSON_GetObjectItem(object, "buffer_full")))
        g_string_append_printf(out, "  ! %s is full, so nothing more is read\n", subject);
    static const char *const losses[] = {"dead_letters", "gap_messages", "damaged_places",
                                         "keys_left_by_sweeps"};
    for (size_t i = 0; i < G_N_ELEMENTS(losses); i++) {
        if (number_in(object, losses[i]) > 0)
            g_string_append_printf(out, "  ! %s has %s: %s\n", subject, spell_name(page, losses[i]),
                                   spell_member(page, object, losses[i]));
    }
}

/* A row goes by its first member, and its partition if it has one. */
static void append_row_concerns(struct page *page, const char *part, const cJSON *list)
{
    unsigned count = 0;
    for (const cJSON *row = list->child; row; row = row->next) {
        size_t start = page->out->len;
        const char *subject = arena_format(&page->arena, "%s %s", part, spell_value(page, row->child));
        if (cJSON_HasObjectItem(row, "partition"))
            subject =
                arena_format(&page->arena, "%s partition %s", subject, spell_member(page, row, "partition"));
        append_concerns_of(page, subject, row);
        if (page->out->len > start && ++count > MOST_ROWS)
            g_string_truncate(page->out, start);
    }
    if (count > MOST_ROWS)
        g_string_append_printf(page->out, "  ! and %u more %s; --json lists them all\n", count - MOST_ROWS,
                               list->string);
}

static void append_part_concerns(struct page *page, const cJSON *part)
{
    append_concerns_of(page, part->string, part);
    for (const cJSON *member = part->child; member; member = member->next) {
        if (cJSON_IsObject(member))
            append_concerns_of(page, arena_format(&page->arena, "%s %s", part->string, member->string),
                               member);
        else if (cJSON_IsArray(member))
            append_row_concerns(page, part->string, member);
    }
}

static void append_concerns(struct page *page, const cJSON *status)
{
    size_t start = page->out->len;
    const cJSON *item;
    cJSON_ArrayForEach (item, cJSON_GetObjectItem(status, "problems")) {
        g_string_append_printf(page->out, "  ! %s (for %s)\n", spell_member(page, item, "message"),
                               spell_member(page, item, "age_seconds"));
    }
    cJSON_ArrayForEach (item, cJSON_GetObjectItem(status, "servers")) {
        if (!is_in_state(item, "down"))
            continue;
        g_string_append_printf(page->out, "  ! %s at %s is down", spell_member(page, item, "kind"),
                               spell_member(page, item, "address"));
        if (cJSON_HasObjectItem(item, "part"))
            g_string_append_printf(page->out, " for %s", spell_member(page, item, "part"));
        g_string_append_printf(page->out, ": %s\n", spell_member(page, item, "last_error"));
    }
    for (item = status->child; item; item = item->next) {
        if (cJSON_IsObject(item))
            append_part_concerns(page, item);
    }
    if (page->out->len > start)
        g_string_insert(page->out, (gssize)start, "\nNeeds attention\n");
}

static double urgency_of(const cJSON *row)
{
    return is_unknown(cJSON_GetObjectItem(row, "lag")) ? G_MAXDOUBLE : number_in(row, "lag");
}

static int compare_urgency(const void *left_element, const void *right_element)
{
    const cJSON *left = *(const cJSON *const *)left_element, *right = *(const cJSON *const *)right_element;
    double difference = urgency_of(right) - urgency_of(left);
    return (difference > 0) - (difference < 0);
}

struct page_column {
    const char *name;
    int width;
};

/* An `error` is left out: it stands at the top of the page. */
static size_t measure_columns(struct page *page, const GPtrArray *rows,
                              struct page_column columns[MOST_COLUMNS])
{
    size_t count = 0;
    for (unsigned i = 0; i < rows->len; i++) {
        for (const cJSON *cell = ((const cJSON *)rows->pdata[i])->child; cell; cell = cell->next) {
            size_t at = 0;
            while (at < count && strcmp(columns[at].name, cell->string) != 0)
                at++;
            if (at == MOST_COLUMNS || strcmp(cell->string, "error") == 0)
                continue;
            if (at == count)
                columns[count++] =
                    (struct page_column){cell->string, (int)strlen(spell_name(page, cell->string))};
            columns[at].width = MAX(columns[at].width, (int)strlen(spell_value(page, cell)));
        }
    }
    return count;
}

/* Without a row, the heading. */
static void append_row(struct page *page, const struct page_column *columns, size_t count, const cJSON *row)
{
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(page->out, "  %-*s", i + 1 < count ? columns[i].width : 0,
                               row ? spell_member(page, row, columns[i].name)
                                   : keep(page, g_ascii_strup(spell_name(page, columns[i].name), -1)));
    g_string_append_c(page->out, '\n');
}

static void append_table(struct page *page, const cJSON *list, unsigned most_rows)
{
    g_autoptr(GPtrArray) rows = g_ptr_array_new();
    for (cJSON *row = list->child; row; row = row->next) {
        if (cJSON_IsObject(row))
            g_ptr_array_add(rows, row);
    }
    g_ptr_array_sort(rows, compare_urgency);
    unsigned total = rows->len;
    g_ptr_array_set_size(rows, (int)MIN(total, most_rows));
    struct page_column columns[MOST_COLUMNS];
    size_t count = measure_columns(page, rows, columns);
    append_row(page, columns, count, NULL);
    for (unsigned i = 0; i < rows->len; i++)
        append_row(page, columns, count, rows->pdata[i]);
    if (total > rows->len)
        g_string_append_printf(page->out, "  and %u more; --json lists them all\n", total - rows->len);
}

static void append_values(struct page *page, const char *prefix, const cJSON *object)
{
    for (const cJSON *item = object->child; item; item = item->next) {
        const char *label = arena_format(&page->arena, "%s%s", prefix, spell_name(page, item->string));
        if (cJSON_IsObject(item))
            append_values(page, arena_format(&page->arena, "%s ", label), item);
        else if (!cJSON_IsArray(item) && strcmp(item->string, "error") != 0)
            g_string_append_printf(page->out, "  %-*s %s\n", LABEL_WIDTH, label, spell_value(page, item));
    }
}

static void append_section(struct page *page, const cJSON *section)
{
    g_string_append_printf(page->out, "\n%s\n", section->string);
    if (cJSON_IsArray(section)) {
        append_table(page, section, G_MAXINT);
        return;
    }
    append_values(page, "", section);
    for (const cJSON *list = section->child; list; list = list->next) {
        if (cJSON_IsArray(list) && list->child) {
            g_string_append_c(page->out, '\n');
            append_table(page, list, MOST_ROWS);
        }
    }
}

static void append_headline(struct page *page, const cJSON *status)
{
    if (cJSON_IsFalse(cJSON_GetObjectItem(status, "running")))
        g_string_append_printf(page->out, "NOT RUNNING: %s\nWhat follows comes from the servers.\n",
                               spell_member(page, status, "error"));
    else
        g_string_append_printf(page->out, "cachewarden %s is %s, up for %s%s\n",
                               spell_member(page, status, "version"),
                               cJSON_IsTrue(cJSON_GetObjectItem(status, "ready")) ? "ready" : "NOT READY",
                               spell_member(page, status, "uptime_seconds"),
                               cJSON_IsTrue(cJSON_GetObjectItem(status, "dry_run")) ? ", as a DRY RUN" : "");
}

void status_page_render(const cJSON *status, GString *out)
{
    struct page page = {.out = out};
    append_headline(&page, status);
    append_concerns(&page, status);
    for (const cJSON *section = status->child; section; section = section->next) {
        if (section->child && strcmp(section->string, "problems") != 0)
            append_section(&page, section);
    }
    arena_free(&page.arena);
}
