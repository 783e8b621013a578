/* Each line of the input is a write message. They are bound to a table with every kind of column, and merged.
 */
#include "common/write/message.h"
#include "worker/write_behind/apply/render.h"

enum { MOST_WRITES = 64 };

#define COLUMN(name_, type_, ...) \
    { \
        .name = (name_), .type = (type_), .declared_type = "enum('x','y')", .collation = "", __VA_ARGS__ \
    }
#define OPTIONAL .is_nullable = true, .has_default = true

static struct mysql_column columns[] = {
    COLUMN("id", "bigint", .character_set = "", .is_unsigned = true),
    COLUMN("n", "tinyint", .character_set = "", .has_default = true),
    COLUMN("price", "decimal", .character_set = "", .precision = 38, .scale = 2, OPTIONAL),
    COLUMN("wide", "decimal", .character_set = "", .precision = 65, .scale = 30, OPTIONAL),
    COLUMN("f", "double", .character_set = "", .scale = -1, OPTIONAL),
    COLUMN("bits", "bit", .character_set = "", .precision = 64, OPTIONAL),
    COLUMN("name", "char", .character_set = "utf8mb4", .most_characters = 8, .most_bytes = 32, OPTIONAL),
    COLUMN("size", "enum", .character_set = "utf8mb4", OPTIONAL),
    COLUMN("doc", "json", .character_set = "", OPTIONAL),
    COLUMN("raw", "binary", .character_set = "", .most_bytes = 4, OPTIONAL),
    COLUMN("day", "date", .character_set = "", .scale = -1, OPTIONAL),
    COLUMN("wall", "datetime", .character_set = "", .scale = 3, OPTIONAL),
    COLUMN("at", "timestamp", .character_set = "", .is_set_on_update = true, OPTIONAL),
    COLUMN("span", "time", .character_set = "", OPTIONAL),
};

static struct table table;
static struct time_zones zones;
static struct json_parser *parser;
static GRegex *literal;

static void set_up(void)
{
    static const char *key[] = {"id"};
    static struct mysql_index primary = {"PRIMARY", true, false, {key, 1}};
    static struct arena arena;
    static const struct table_settings settings;
    struct error error;
    table.catalog = (struct mysql_table){
        "shop", "t", "InnoDB", true, columns, G_N_ELEMENTS(columns), &primary, .index_count = 1};
    g_assert_true(table_prepare(&table, &settings, &arena, &error));
    zones = time_zones_at(g_time_zone_new_identifier("America/New_York"), 0);
    parser = json_parser_new();
    literal = g_regex_new("\\A(NULL|-?\\d+(\\.\\d+)?|X'[0-9a-f]*'|'([^'\\\\]++|''|\\\\[\\\\0])*+')\\z",
                          G_REGEX_RAW, 0, NULL);
}

/* Whatever a message holds, each value must reach SQL as exactly one literal. */
static void check_cells(const struct cell *cells, size_t count)
{
    g_autoptr(GString) sql = g_string_new(NULL);
    for (size_t i = 0; i < count; i++) {
        g_assert_true(i == 0 || cells[i - 1].column < cells[i].column);
        cell_append_sql(g_string_truncate(sql, 0), &table, &cells[i]);
        g_assert_true(g_regex_match_full(literal, sql->str, (gssize)sql->len, 0, 0, NULL, NULL));
    }
}

/* Returns how many writes it added: all of the line's, or none. */
static size_t bind_line(struct text line, struct write *writes, size_t room, struct arena *arena)
{
    g_autoptr(GString) key = g_string_new(NULL);
    struct write_message message;
    struct error error;
    if (!write_message_parse(parser, line, &message, arena, &error) ||
        !write_message_key(&message, "shop", key, &error) || message.count > room)
        return 0;
    for (size_t i = 0; i < message.count; i++) {
        if (write_bind(&writes[i], &message.items[i], &table, &zones, arena, &error) != WRITE_BOUND)
            return 0;
        check_cells(writes[i].cells, writes[i].cell_count);
        writes[i].writes_before = (uint16_t)i;
        writes[i].writes_after = (uint16_t)(message.count - 1 - i);
    }
    return message.count;
}

/* Rows with odd keys exist, and hold NULLs. */
static void merge(struct write *writes, size_t count, struct arena *arena)
{
    struct write_run run;
    write_run_open(&run, writes, write_run_measure(writes, count), arena, arena);
    for (struct row *row = run.tables ? run.tables->rows : NULL; row; row = row->next) {
        row->exists = row->key->units % 2;
        row->values = ARENA_NEW(arena, struct cell, run.tables->tracked_count);
        for (size_t i = 0; i < run.tables->tracked_count; i++)
            row->values[i].form = CELL_NULL;
    }
    for (const struct statement *statement = statement_packer_pack(&run, merge_writes(&run)); statement;
         statement = statement->next) {
        for (const struct step *step = statement->first; step; step = step->next)
            check_cells(step->cells, step->cell_count);
    }
    for (size_t i = 0; i < run.count; i++)
        g_assert_true(writes[i].outcome != OUTCOME_PENDING);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!parser)
        set_up();
    struct arena arena = {0};
    struct write writes[MOST_WRITES] = {0};
    size_t count = 0;
    for (size_t start = 0; start < size && count < MOST_WRITES;) {
        const uint8_t *end = memchr(data + start, '\n', size - start);
        struct text line = {(const char *)data + start, end ? (size_t)(end - data) - start : size - start};
        count += bind_line(line, &writes[count], MOST_WRITES - count, &arena);
        start += line.size + 1;
    }
    merge(writes, count, &arena);
    arena_free(&arena);
    return 0;
}
