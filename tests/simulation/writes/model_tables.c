#include "tests/simulation/writes/model_tables.h"

#include "tests/simulation/schedules.h"
#include "worker/write_behind/apply/statement_packer.h"

enum { COUNTS, POSTS, TABLES };
enum { ID, TOTAL, LOW, HIGH, VERSION, COLUMNS };
enum { MESSAGES_PER_ROW = 6, ROWS = 40, MOST_GROUP_WRITES = 3 };

/* 0 is NULL, and a row without an id doesn't exist. */
static struct contents {
    int rows[TABLES][ROWS + 1][COLUMNS];
    int deleted_versions[ROWS + 1];
} contents, snapshot;

static struct table tables[TABLES];
static struct json_parser *parser;

/* The last row is never made, so an update of it gets its group refused. */
static struct meaning {
    int row, value;
    bool deletes, is_refused;
} meaning_of(int number)
{
    return (struct meaning){1 + number / MESSAGES_PER_ROW % (ROWS - 1), 1 + number * 37 % 601, number % 5 < 2,
                            number % 7 == 3};
}

static struct text render_message(int number, struct arena *arena)
{
    struct meaning is = meaning_of(number);
    const char *refused = arena_format(
        arena, ",{\"op\":\"update\",\"table\":\"counts\",\"key\":{\"id\":%d},\"add\":{\"total\":1}}", ROWS);
    return text_from(arena_format(
        arena,
        "{\"writes\":[{\"op\":\"upsert\",\"table\":\"counts\",\"key\":{\"id\":%d},\"add\":{\"total\":%d},"
        "\"min\":{\"low\":%d},\"max\":{\"high\":%d}},"
        "{\"op\":\"%s\",\"table\":\"posts\",\"key\":{\"id\":%d},\"set\":{\"version\":%d}}%s]}",
        is.row, is.value, is.value, is.value, is.deletes ? "delete" : "upsert", is.row, is.value,
        is.is_refused ? refused : ""));
}

static void change_value(int *stored, enum write_change change, int value)
{
    if (change == WRITE_ADD)
        *stored += value;
    else if (change == WRITE_SET || *stored == 0 || (change == WRITE_MAX) == (value > *stored))
        *stored = value;
}

/* No order of these messages changes their result. */
static void expect(struct contents *expected, struct meaning is)
{
    int *count = expected->rows[COUNTS][is.row], *post = expected->rows[POSTS][is.row];
    count[ID] = is.row;
    count[TOTAL] += is.value;
    count[LOW] = count[LOW] ? MIN(count[LOW], is.value) : is.value;
    count[HIGH] = MAX(count[HIGH], is.value);
    if (is.value < MAX(post[VERSION], expected->deleted_versions[is.row]))
        return;
    post[ID] = is.deletes ? 0 : is.row;
    post[VERSION] = is.deletes ? 0 : is.value;
    expected->deleted_versions[is.row] = is.deletes ? is.value : 0;
}

void model_tables_check(const int *landed, size_t count)
{
    struct contents expected = {0};
    for (size_t i = 0; i < count; i++) {
        if (!meaning_of(landed[i]).is_refused)
            expect(&expected, meaning_of(landed[i]));
    }
    if (memcmp(expected.rows, contents.rows, sizeof contents.rows) != 0)
        report_broken_promise("the rows are not what the messages that have landed make them");
}

static void prepare_tables(void)
{
    static const char *names[] = {"id", "total", "low", "high", "version"};
    static const struct table_settings settings[] = {[POSTS] = {.version_column = "version"}};
    static struct mysql_index primary = {"PRIMARY", true, false, {names, 1}};
    static struct mysql_column columns[COLUMNS];
    static struct arena arena;
    for (int i = 0; i < COLUMNS; i++)
        columns[i] = (struct mysql_column){.name = names[i],
                                           .type = "int",
                                           .declared_type = "int",
                                           .collation = "",
                                           .character_set = "",
                                           .is_nullable = i != ID,
                                           .has_default = i != ID};
    for (int i = 0; i < TABLES; i++) {
        struct error error;
        tables[i].catalog = (struct mysql_table){
            "shop",          i == POSTS ? "posts" : "counts", "InnoDB", true, columns, COLUMNS, &primary,
            .index_count = 1};
        g_assert_true(table_prepare(&tables[i], &settings[i], &arena, &error));
    }
    parser = json_parser_new();
}

void model_tables_begin(void)
{
    if (!parser)
        prepare_tables();
    contents = snapshot = (struct contents){0};
}

void model_tables_take_snapshot(void)
{
    snapshot = contents;
}

void model_tables_fail_over(void)
{
    contents = snapshot;
}

static struct text spell(int version, struct arena *arena)
{
    return version ? text_from(arena_format(arena, "%d", version)) : (struct text){0};
}

/* Returns how many writes the message has. */
static size_t bind_message(int number, struct write *writes, struct deletion *deletions, struct arena *arena)
{
    struct write_message message;
    struct error error;
    struct meaning is = meaning_of(number);
    g_assert_true(write_message_parse(parser, render_message(number, arena), &message, arena, &error));
    for (size_t i = 0; i < message.count; i++) {
        const struct table *table = &tables[text_is(message.items[i].table, "posts") ? POSTS : COUNTS];
        g_assert_true(write_bind(&writes[i], &message.items[i], table, NULL, arena, &error) == WRITE_BOUND);
        writes[i].writes_before = (uint16_t)i;
        writes[i].writes_after = (uint16_t)(message.count - 1 - i);
    }
    deletions[is.row].stored_version = spell(contents.deleted_versions[is.row], arena);
    writes[1].versioned = ARENA_NEW(arena, struct versioned_write, 1);
    *writes[1].versioned =
        (struct versioned_write){.row = &deletions[is.row], .version = spell(is.value, arena)};
    return message.count;
}

static void read_rows(const struct run_table *part, struct arena *arena)
{
    for (struct row *row = part->reads_rows ? part->rows : NULL; row; row = row->next) {
        const int *stored = contents.rows[part->table - tables][row->key->units];
        row->exists = stored[ID] != 0;
        row->values = ARENA_NEW(arena, struct cell, part->tracked_count);
        for (int i = 0; i < COLUMNS; i++) {
            if (part->slots[i] >= 0)
                row->values[part->slots[i]] =
                    (struct cell){.form = stored[i] ? CELL_UNITS : CELL_NULL, .units = stored[i]};
        }
    }
}

static void run_step(const struct step *step)
{
    int *stored = contents.rows[step->part->table - tables][step->cells->units];
    if (step->kind == (stored[ID] ? STEP_INSERT : STEP_UPDATE))
        report_broken_promise("a row is inserted twice, or updated although it is missing");
    for (const struct cell *cell = step->cells; cell < step->cells + step->cell_count; cell++)
        change_value(&stored[cell->column], cell->change, (int)cell->units);
    if (step->kind == STEP_DELETE)
        memset(stored, 0, COLUMNS * sizeof *stored);
}

void model_tables_apply(const int *numbers, size_t count)
{
    AUTO_ARENA(arena);
    struct deletion deletions[ROWS] = {0};
    struct write *writes = ARENA_NEW(&arena, struct write, count * MOST_GROUP_WRITES);
    size_t write_count = 0;
    for (size_t i = 0; i < count; i++)
        write_count += bind_message(numbers[i], writes + write_count, deletions, &arena);
    struct write_run run;
    write_run_open(&run, writes, write_run_measure(writes, write_count), &arena, &arena);
    for (const struct run_table *part = run.tables; part; part = part->next)
        read_rows(part, &arena);
    for (const struct statement *statement = statement_packer_pack(&run, merge_writes(&run)); statement;
         statement = statement->next) {
        for (const struct step *step = statement->first; step; step = step->next)
            run_step(step);
    }
    g_assert_true(run.count == write_count);
    for (int row = 0; row < ROWS; row++) {
        const struct write *landed = deletion_find_landed(&deletions[row]);
        if (landed)
            contents.deleted_versions[row] = (int)landed->version->units;
    }
}
