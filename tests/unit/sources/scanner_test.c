/* Events that a real server can't be made to send. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <libdeflate.h>

#include "worker/sources/binlog/scanner.h"

enum { QUERY = 2, ROTATE = 4, FORMAT = 15, XID = 16, TABLE_MAP = 19, WRITE_ROWS = 23, INCIDENT = 26 };
enum { ARTIFICIAL = 0x20, IGNORABLE = 0x80, CHECKSUM_SIZE = 4 };

struct dump {
    struct scanner scanner;
    struct error error;
    uint64_t position;
    bool omits_position, damages;
    GString *records; /* the letter of each one's kind */
};

static bool wants(void *context, struct text database, struct text table)
{
    (void)context, (void)database;
    return text_is(table, "t");
}

static bool read_catalog(void *context, const char *database, const char *table, struct mysql_table *catalog,
                         struct arena *arena, struct error *error)
{
    (void)context, (void)database, (void)table, (void)arena, (void)error;
    static struct mysql_column id = {
        .name = "id", .type = "int", .declared_type = "int", .character_set = ""};
    *catalog = (struct mysql_table){.columns = &id, .column_count = 1};
    return true;
}

static bool keep_record(void *context, const struct scanned_record *record)
{
    g_string_append_c(((struct dump *)context)->records, record->value[0].data[0]);
    return true;
}

static void append_number(GString *out, uint64_t number, size_t size)
{
    for (size_t i = 0; i < size; i++)
        g_string_append_c(out, (char)(number >> 8 * i));
}

static enum scan_result send_event(struct dump *dump, unsigned type, unsigned flags, struct text body)
{
    size_t size = BINLOG_HEADER_SIZE + body.size + CHECKSUM_SIZE;
    dump->position += flags & ARTIFICIAL ? 0 : size;
    g_autoptr(GString) event = g_string_new(NULL);
    append_number(event, 1700000000, 4);
    append_number(event, type, 1);
    append_number(event, 1, 4);
    append_number(event, size, 4);
    append_number(event, dump->omits_position ? 0 : dump->position, 4);
    append_number(event, flags, 2);
    g_string_append_len(event, body.data, (gssize)body.size);
    append_number(event, libdeflate_crc32(0, event->str, event->len) + dump->damages, CHECKSUM_SIZE);
    return scanner_take(&dump->scanner, (struct text){event->str, event->len}, &dump->error);
}

static void send_sound(struct dump *dump, unsigned type, struct text body)
{
    assert_int_equal(send_event(dump, type, 0, body), SCAN_GOES_ON);
}

static void start_file(struct dump *dump, int file, uint32_t position)
{
    g_autoptr(GString) rotate = g_string_new(NULL);
    append_number(rotate, position, 8);
    g_string_append_printf(rotate, "binlog.%06d", file);
    dump->position = BINLOG_FIRST_POSITION;
    assert_int_equal(send_event(dump, ROTATE, ARTIFICIAL, (struct text){rotate->str, rotate->len}),
                     SCAN_GOES_ON);
    const char format[60] = {[59] = 1}; /* with checksums */
    send_sound(dump, FORMAT, (struct text){format, sizeof format});
    dump->position = MAX(dump->position, position);
}

static void send_row(struct dump *dump)
{
    send_sound(dump, TABLE_MAP, TEXT("\7\0\0\0\0\0\0\0\1d\0\1t\0\1\3\0\0"));
    send_sound(dump, WRITE_ROWS, TEXT("\7\0\0\0\0\0\1\0\1\1\0\5\0\0\0"));
}

static void send_commit(struct dump *dump)
{
    send_sound(dump, XID, TEXT("12345678"));
}

#define SEND_QUERY(dump, sql) send_sound(dump, QUERY, TEXT("\0\0\0\0\0\0\0\0\1\0\0\0\0d\0" sql))

/* The binlog is taken to end at `end`. */
static void begin(struct dump *dump, struct binlog_place from, int64_t end)
{
    *dump = (struct dump){.records = g_string_new("")};
    scanner_init(&dump->scanner, &(struct scanner_events){wants, read_catalog, keep_record, .context = dump},
                 from, INT64_MAX);
    dump->scanner.collations = g_hash_table_new(NULL, NULL);
    dump->scanner.end.offset = end;
    int64_t start = scanner_begin_dump(&dump->scanner);
    start_file(dump, 1, binlog_position_of(start));
}

static void finish(struct dump *dump, const char *records)
{
    assert_string_equal(dump->records->str, records);
    g_string_free(dump->records, true);
    g_hash_table_unref(dump->scanner.collations);
    scanner_clear(&dump->scanner);
}

static void unknown_events_and_incidents_are_gaps(void **state)
{
    (void)state;
    struct dump dump;
    begin(&dump, (struct binlog_place){0}, 0);
    assert_int_equal(send_event(&dump, 99, IGNORABLE, TEXT("new")), SCAN_GOES_ON);
    send_row(&dump);
    send_sound(&dump, 99, TEXT("new"));
    send_row(&dump);
    send_sound(&dump, INCIDENT, TEXT("\1\0\0"));
    send_sound(&dump, WRITE_ROWS, TEXT("\6\0\0\0\0\0\1\0\1\1\0\5\0\0\0")); /* of a table with no map */
    finish(&dump, "igigg");
}

static void a_wrong_checksum_stops_the_reading(void **state)
{
    (void)state;
    struct dump dump;
    begin(&dump, (struct binlog_place){0}, 0);
    int64_t place = dump.scanner.place.offset;
    send_row(&dump);
    dump.damages = true;
    assert_int_equal(send_event(&dump, XID, 0, TEXT("12345678")), SCAN_DAMAGED);
    assert_non_null(strstr(dump.error.message, "checksum"));
    assert_int_equal(dump.scanner.place.offset, place);
    finish(&dump, "i");
}

static void headers_need_no_position(void **state)
{
    (void)state;
    struct dump dump;
    begin(&dump, (struct binlog_place){0}, 0);
    dump.omits_position = true;
    send_row(&dump);
    send_commit(&dump);
    assert_int_equal(dump.scanner.place.offset, binlog_offset(1, dump.position));
    finish(&dump, "i");
}

static void a_file_can_pass_four_gigabytes(void **state)
{
    (void)state;
    struct dump dump;
    int64_t start = binlog_offset(1, UINT32_MAX - 50);
    begin(&dump, (struct binlog_place){.offset = start}, start);
    send_row(&dump);
    send_commit(&dump);
    send_row(&dump);
    send_commit(&dump);
    assert_int_equal(dump.scanner.place.offset, start); /* no dump can start further on */
    send_sound(&dump, ROTATE, TEXT("\4\0\0\0\0\0\0\0binlog.000002"));
    start_file(&dump, 2, BINLOG_FIRST_POSITION);
    assert_int_equal(dump.scanner.place.offset, binlog_offset(2, dump.position));
    finish(&dump, "ii");
}

static void an_alter_before_the_horizon_is_a_gap_even_after_a_restart(void **state)
{
    (void)state;
    struct dump dump;
    begin(&dump, (struct binlog_place){0}, 10000);
    send_row(&dump);
    send_commit(&dump);
    struct resume_token token = binlog_token_of(&dump.scanner.place);
    SEND_QUERY(&dump, "ALTER TABLE other FORCE");
    SEND_QUERY(&dump, "ALTER TABLE t FORCE");
    finish(&dump, "iqqg");

    begin(&dump, binlog_place_of(&token), 10000);
    send_commit(&dump);
    SEND_QUERY(&dump, "ALTER TABLE t FORCE");
    finish(&dump, "qg");
}

static void a_backlog_is_swept_once_between_two_alters(void **state)
{
    (void)state;
    struct dump dump;
    begin(&dump, (struct binlog_place){0}, 10000);
    dump.scanner.plain_tables = (struct string_list){(const char *[]){"d.t"}, 1};
    SEND_QUERY(&dump, "DELETE FROM t");
    SEND_QUERY(&dump, "DELETE FROM t");
    SEND_QUERY(&dump, "ALTER TABLE t MODIFY id TEXT");
    SEND_QUERY(&dump, "DELETE FROM t");
    finish(&dump, "gqg");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(unknown_events_and_incidents_are_gaps),
        cmocka_unit_test(a_wrong_checksum_stops_the_reading),
        cmocka_unit_test(headers_need_no_position),
        cmocka_unit_test(a_file_can_pass_four_gigabytes),
        cmocka_unit_test(an_alter_before_the_horizon_is_a_gap_even_after_a_restart),
        cmocka_unit_test(a_backlog_is_swept_once_between_two_alters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
