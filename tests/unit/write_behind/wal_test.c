#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/clock.h"
#include "common/log.h"
#include "worker/write_behind/wal/catalog.h"
#include "worker/write_behind/wal/cursor.h"
#include "worker/write_behind/wal/directory.h"

#define STUCK "kafka:stuck:0"
#define SOURCE "kafka:topic:0"

enum { PATIENCE_MS = 60000, SMALLEST_WAL = 1 << 20 };

static char *directory;
static atomic_int syncs_to_fail;

/* Takes the C library's place in this program, and like the kernel, drops what a failed sync was to write. */
int fdatasync(int file) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    if (syncs_to_fail == 0)
        return 0;
    syncs_to_fail--;
    off_t size = lseek(file, 0, SEEK_END);
    errno = pwrite(file, "lost", 4, size - 4) == 4 ? EIO : errno;
    return -1;
}

static void ignore_growth(void *context)
{
    (void)context;
}

static struct wal *try_open(struct error *error)
{
    return wal_open(&(struct wal_options){.path = directory,
                                          .max_size = SMALLEST_WAL,
                                          .keep_ms = PATIENCE_MS * 10,
                                          .reader_count = 1,
                                          .on_written = ignore_growth},
                    error);
}

static struct wal *open_wal(void)
{
    struct error error;
    struct wal *wal = try_open(&error);
    assert_non_null(wal);
    return wal;
}

static struct position at(uint64_t offset)
{
    return (struct position){.known = true, .major = offset};
}

/* One message of `size` bytes, at that offset. Returns once it is on disk. */
static uint64_t append(struct wal *wal, const char *source, uint64_t offset, size_t size)
{
    g_autofree char *content = g_strnfill(size, 'x');
    g_autoptr(GByteArray) body = g_byte_array_new();
    wal_format_add_message(body,
                           &(struct source_message){.major = offset + 1, .bytes = content, .length = size});
    const struct wal_record record = {source,    at(offset), at(offset + 1),    1, 1,
                                      body->len, 0,          .body = body->data};
    uint64_t address = wal_append(wal, &record);
    for (int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS; wal_written(wal) < address; g_usleep(100))
        assert_true(clock_monotonic_ms() < deadline_ms);
    return address;
}

/* The offsets of the intact records, a digit each. */
static void assert_holds(struct wal *wal, const char *expected)
{
    g_autoptr(GString) found = g_string_new(NULL);
    struct wal_cursor cursor;
    wal_cursor_init(&cursor, wal);
    for (const struct wal_record *record; (record = wal_cursor_next(&cursor));) {
        if (wal_cursor_load_body(&cursor))
            g_string_append_c(found, (char)('0' + record->before.major));
    }
    wal_cursor_release(&cursor);
    assert_string_equal(found->str, expected);
}

static void remove_segments(void)
{
    struct error error;
    g_autoptr(GArray) numbers = wal_directory_list(directory, &error);
    for (size_t i = 0; i < numbers->len; i++)
        wal_directory_remove_segment(directory, g_array_index(numbers, uint64_t, i));
}

/* The bytes of a segment with the records 0, 1 and 2, all of one size. */
static char *three_records(size_t *size, size_t *record_size)
{
    struct wal *wal = open_wal();
    *record_size = append(wal, SOURCE, 0, 9);
    append(wal, SOURCE, 1, 9);
    append(wal, SOURCE, 2, 9);
    wal_close(wal);
    g_autofree char *path = wal_directory_segment_path(directory, 1);
    char *bytes = NULL;
    assert_true(g_file_get_contents(path, &bytes, size, NULL));
    return bytes;
}

static void put_segment(const char *bytes, size_t size)
{
    remove_segments();
    int file = wal_directory_open_segment(directory, 1, O_WRONLY | O_CREAT);
    assert_int_equal(write(file, bytes, size), size);
    close(file);
}

static void a_cut_at_any_byte_keeps_the_whole_records_before_it(void **state)
{
    (void)state;
    size_t size = 0, record_size = 0;
    g_autofree char *bytes = three_records(&size, &record_size);
    for (size_t cut = 0; cut <= size; cut++) {
        put_segment(bytes, cut);
        size_t whole = cut < WAL_SEGMENT_HEADER_SIZE ? 0 : (cut - WAL_SEGMENT_HEADER_SIZE) / record_size;
        struct wal *wal = open_wal();
        append(wal, SOURCE, 9, 1);
        wal_close(wal);

        wal = open_wal();
        g_autofree char *expected = g_strdup_printf("%.*s9", (int)whole, "012");
        assert_holds(wal, expected);
        assert_int_equal(wal_status(wal).damage_count, 0);
        wal_close(wal);
    }
}

static void a_tail_of_zeros_is_a_torn_write(void **state)
{
    (void)state;
    size_t size = 0, record_size = 0;
    g_autofree char *bytes = three_records(&size, &record_size);
    memset(bytes + size - record_size, 0, record_size);
    put_segment(bytes, size);
    struct wal *wal = open_wal();
    assert_holds(wal, "01");
    assert_int_equal(wal_status(wal).damage_count, 0);
    wal_close(wal);
}

static void a_flipped_bit_anywhere_is_reported_once_and_costs_one_record(void **state)
{
    (void)state;
    size_t size = 0, record_size = 0;
    g_autofree char *bytes = three_records(&size, &record_size);
    static const char *const without[] = {"12", "02", "01"};
    for (size_t bit = 0; bit < size * 8; bit++) {
        size_t byte = bit / 8;
        bytes[byte] = (char)(bytes[byte] ^ 1 << bit % 8);
        put_segment(bytes, size);
        bytes[byte] = (char)(bytes[byte] ^ 1 << bit % 8);
        struct wal *wal = open_wal();
        assert_holds(wal, byte < WAL_SEGMENT_HEADER_SIZE
                              ? "012"
                              : without[(byte - WAL_SEGMENT_HEADER_SIZE) / record_size]);
        if (wal_status(wal).damage_count != 1)
            fail_msg("bit %zu of byte %zu was not reported once", bit % 8, byte);
        wal_close(wal);
    }
}

static void a_failed_sync_moves_the_records_to_a_new_segment(void **state)
{
    (void)state;
    struct wal *wal = open_wal();
    append(wal, SOURCE, 0, 9);
    syncs_to_fail = 2;
    append(wal, SOURCE, 1, 9);
    assert_int_equal(syncs_to_fail, 0);
    assert_int_equal(wal_status(wal).segment_count, 2);
    wal_close(wal);

    wal = open_wal();
    assert_holds(wal, "01");
    assert_int_equal(wal_status(wal).damage_count, 0);
    wal_close(wal);
}

static void the_directory_is_locked(void **state)
{
    (void)state;
    struct wal *wal = open_wal();
    struct error error;
    assert_null(try_open(&error));
    assert_non_null(strstr(error.message, "in use by another"));
    wal_close(wal);
}

static void a_stuck_source_that_fills_the_wal_leaves_room_for_the_others(void **state)
{
    (void)state;
    struct wal *wal = open_wal();
    uint64_t address = 0;
    for (uint64_t offset = 0; wal_has_room(wal); offset++)
        address = append(wal, STUCK, offset, 8000);
    assert_true(wal_is_full(wal));
    wal_release(wal, 0, address);

    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    for (uint64_t offset = 0; offset < 300; offset++) {
        for (; !wal_has_room(wal); g_usleep(100))
            assert_true(clock_monotonic_ms() < deadline_ms);
        address = append(wal, SOURCE, offset, 8000);
        assert_true(wal_status(wal).size <= SMALLEST_WAL);
        wal_settle(wal, SOURCE, address);
        wal_release(wal, 0, address);
    }
    assert_true(wal_status(wal).size > SMALLEST_WAL / 4 * 3);
    wal_close(wal);
}

static size_t count_expired(struct wal_catalog *catalog, const char *source, uint64_t settled, int64_t now_ms)
{
    g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
    wal_catalog_settle(catalog, source, settled);
    wal_catalog_expire(catalog, &(struct wal_retention){1000, UINT64_MAX}, now_ms, numbers);
    return numbers->len;
}

/* Returns the address after it. */
static uint64_t add_segment(struct wal_catalog *catalog, const char *source)
{
    wal_catalog_add_segment(catalog, catalog->last_number + 1, 500);
    wal_catalog_add_record(catalog, &(struct wal_record){source, at(0), at(10), .message_count = 10}, 500);
    return catalog->end;
}

static void a_segment_is_kept_from_the_time_that_mysql_last_had_it_all(void **state)
{
    (void)state;
    struct wal_catalog catalog;
    wal_catalog_init(&catalog);
    uint64_t end = add_segment(&catalog, SOURCE);
    assert_int_equal(count_expired(&catalog, SOURCE, end - 1, 1000), 0);
    assert_int_equal(count_expired(&catalog, SOURCE, end - 1, 9000), 0);
    assert_int_equal(count_expired(&catalog, SOURCE, end, 10000), 0);
    assert_int_equal(count_expired(&catalog, SOURCE, 0, 11000), 0); /* a failover */
    assert_int_equal(count_expired(&catalog, SOURCE, end, 12000), 0);
    assert_int_equal(count_expired(&catalog, SOURCE, end, 12999), 0);
    assert_int_equal(count_expired(&catalog, SOURCE, end, 13000), 1);
    wal_catalog_clear(&catalog);
}

static void a_stuck_source_keeps_only_its_own_segments_and_a_finished_one_is_forgotten(void **state)
{
    (void)state;
    struct wal_catalog catalog;
    wal_catalog_init(&catalog);
    add_segment(&catalog, STUCK);
    uint64_t end = add_segment(&catalog, SOURCE);
    assert_int_equal(count_expired(&catalog, SOURCE, end, 1000), 0);
    assert_int_equal(count_expired(&catalog, SOURCE, end, 2000), 1);
    assert_null(wal_catalog_track(&catalog, SOURCE));
    assert_non_null(wal_catalog_track(&catalog, STUCK));
    wal_catalog_clear(&catalog);
}

static int make_directory(void **state)
{
    (void)state;
    directory = g_dir_make_tmp(NULL, NULL);
    return directory ? 0 : -1;
}

static int remove_directory(void **state)
{
    (void)state;
    remove_segments();
    int result = rmdir(directory);
    g_free(directory);
    return result;
}

#define WAL_TEST(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

int main(void)
{
    log_configure(LOG_LEVEL_NONE, LOG_FORMAT_PLAIN);
    const struct CMUnitTest tests[] = {
        WAL_TEST(a_cut_at_any_byte_keeps_the_whole_records_before_it),
        WAL_TEST(a_tail_of_zeros_is_a_torn_write),
        WAL_TEST(a_flipped_bit_anywhere_is_reported_once_and_costs_one_record),
        WAL_TEST(a_failed_sync_moves_the_records_to_a_new_segment),
        WAL_TEST(the_directory_is_locked),
        WAL_TEST(a_stuck_source_that_fills_the_wal_leaves_room_for_the_others),
        cmocka_unit_test(a_segment_is_kept_from_the_time_that_mysql_last_had_it_all),
        cmocka_unit_test(a_stuck_source_keeps_only_its_own_segments_and_a_finished_one_is_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
