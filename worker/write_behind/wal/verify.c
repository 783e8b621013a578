#include "worker/write_behind/wal/verify.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "worker/write_behind/wal/directory.h"
#include "worker/write_behind/wal/scanner.h"

static void survey_records(struct wal_scanner *scanner, uint64_t number, bool is_newest,
                           const struct wal_visitor *visitor)
{
    for (enum wal_scan scan; (scan = wal_scanner_next(scanner)) != WAL_SCAN_END;) {
        if (scan == WAL_SCAN_RECORD && wal_scanner_load_body(scanner)) {
            visitor->record(visitor->context, &scanner->record, scanner->offset);
            continue;
        }
        const struct wal_fault fault = {
            .segment = number,
            .start = scanner->start,
            .end = scanner->offset,
            .is_torn_tail = scan == WAL_SCAN_TORN && is_newest,
            .record = scan == WAL_SCAN_RECORD ? &scanner->record : NULL,
        };
        visitor->fault(visitor->context, &fault);
    }
}

static bool survey_file(int file, uint64_t number, bool is_newest, const struct wal_visitor *visitor,
                        struct error *error)
{
    struct stat status;
    if (fstat(file, &status) != 0)
        return error_set(error, "%s", strerror(errno));
    struct wal_scanner scanner = {.file = file, .size = (uint64_t)status.st_size};
    uint32_t version = wal_scanner_version(&scanner);
    if (version <= WAL_VERSION) {
        visitor->segment(visitor->context, number, scanner.size);
        survey_records(&scanner, number, is_newest, visitor);
    }
    wal_scanner_clear(&scanner);
    return version <= WAL_VERSION ||
           error_set(error,
                     "it has format version %" PRIu32 " and this release reads version %d; flush it "
                     "with the release that wrote it",
                     version, WAL_VERSION);
}

static bool survey_segment(const char *path, uint64_t number, bool is_newest,
                           const struct wal_visitor *visitor, struct error *error)
{
    int file = wal_directory_open_segment(path, number, O_RDONLY);
    if (file < 0) /* a running worker may have just removed it */
        return errno == ENOENT || error_set(error, "%s", strerror(errno));
    bool surveyed = survey_file(file, number, is_newest, visitor, error);
    close(file);
    return surveyed;
}

bool wal_verify(const char *path, const struct wal_visitor *visitor, struct error *error)
{
    g_autoptr(GArray) numbers = wal_directory_list(path, error);
    if (!numbers)
        return false;
    for (size_t i = 0; i < numbers->len; i++) {
        uint64_t number = g_array_index(numbers, uint64_t, i);
        if (!survey_segment(path, number, i + 1 == numbers->len, visitor, error)) {
            g_autofree char *file = wal_directory_segment_path(path, number);
            return error_prefix(error, "cannot read the WAL segment %s", file);
        }
    }
    return true;
}

char *wal_fault_describe(const char *path, const struct wal_fault *fault)
{
    g_autofree char *file = wal_directory_segment_path(path, fault->segment);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%s %s: %" PRIu64 " bytes at offset %" PRIu64, file,
                    fault->is_torn_tail ? "has a torn tail" : "is damaged", fault->end - fault->start,
                    fault->start);
    if (fault->record) {
        enum source_kind kind = source_name_kind(fault->record->source);
        g_string_append_printf(text, " fail their checksum (%s, from %s to %s)", fault->record->source,
                               position_format(kind, &fault->record->before).text,
                               position_format(kind, &fault->record->after).text);
    } else {
        g_string_append(text, fault->is_torn_tail ? " are an unfinished write" : " hold no valid record");
    }
    return g_string_free(text, false);
}
