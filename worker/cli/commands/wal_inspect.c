#include <inttypes.h>
#include <stdio.h>

#include "common/json/output.h"
#include "worker/cli/command.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/wal/verify.h"

static gboolean as_json, shows_messages;

struct source_summary {
    struct position from, to;
    uint64_t message_count;
};

struct inspection {
    const char *path;
    uint64_t segment_count, size, record_count, message_count, damage_count;
    bool has_torn_tail;
    GTree *sources; /* struct source_summary, by name */
    GPtrArray *faults;
};

static void print_messages(const struct wal_record *record)
{
    enum source_kind kind = source_name_kind(record->source);
    struct source_message message;
    for (size_t offset = 0; wal_format_next_message(record, &offset, &message);) {
        char place[POSITION_TEXT_SIZE];
        struct text spelled = source_spell_message(kind, &message, place);
        g_autofree char *position = g_strndup(spelled.data, spelled.size);
        cJSON *object = cJSON_CreateObject();
        json_add_string(object, "source", record->source);
        cJSON_AddStringToObject(object, "position", position);
        cJSON_AddNumberToObject(object, "timestamp_ms", (double)message.timestamp_ms);
        json_add_bytes(object, "message", (struct text){message.bytes, message.length});
        json_print_line(object);
    }
}

static void on_segment(void *context, uint64_t number, uint64_t size)
{
    (void)number;
    struct inspection *inspection = context;
    inspection->segment_count++;
    inspection->size += size;
}

static void on_record(void *context, const struct wal_record *record, uint64_t end)
{
    (void)end;
    struct inspection *inspection = context;
    struct source_summary *source = g_tree_lookup(inspection->sources, record->source);
    if (!source) {
        source = g_new0(struct source_summary, 1);
        source->from = record->before.known ? record->before : record->after;
        g_tree_insert(inspection->sources, g_strdup(record->source), source);
    }
    source->to = record->after;
    source->message_count += record->message_count;
    inspection->message_count += record->message_count;
    inspection->record_count++;
    if (shows_messages)
        print_messages(record);
}

static void on_fault(void *context, const struct wal_fault *fault)
{
    struct inspection *inspection = context;
    inspection->has_torn_tail |= fault->is_torn_tail;
    inspection->damage_count += !fault->is_torn_tail;
    g_ptr_array_add(inspection->faults, wal_fault_describe(inspection->path, fault));
}

static int print_source(void *name, void *value, void *context)
{
    (void)context;
    const struct source_summary *source = value;
    enum source_kind kind = source_name_kind(name);
    printf("  %s: %" PRIu64 " messages, from %s to %s\n", (const char *)name, source->message_count,
           position_format(kind, &source->from).text, position_format(kind, &source->to).text);
    return false;
}

static void print_text(const struct inspection *inspection)
{
    printf("%s: %" PRIu64 " messages in %" PRIu64 " records, %" PRIu64 " segments, %" PRIu64 " bytes\n",
           inspection->path, inspection->message_count, inspection->record_count, inspection->segment_count,
           inspection->size);
    g_tree_foreach(inspection->sources, print_source, NULL);
    for (size_t i = 0; i < inspection->faults->len; i++)
        puts(inspection->faults->pdata[i]);
    if (inspection->damage_count == 0)
        puts("Every record is intact.");
}

static int add_source(void *name, void *value, void *array)
{
    const struct source_summary *source = value;
    enum source_kind kind = source_name_kind(name);
    cJSON *object = json_append_object(array);
    json_add_string(object, "source", name);
    cJSON_AddNumberToObject(object, "messages", (double)source->message_count);
    cJSON_AddStringToObject(object, "from", position_format(kind, &source->from).text);
    cJSON_AddStringToObject(object, "to", position_format(kind, &source->to).text);
    return false;
}

static cJSON *describe(const struct inspection *inspection)
{
    cJSON *object = cJSON_CreateObject();
    json_add_string(object, "directory", inspection->path);
    cJSON_AddNumberToObject(object, "segments", (double)inspection->segment_count);
    cJSON_AddNumberToObject(object, "size_bytes", (double)inspection->size);
    cJSON_AddNumberToObject(object, "records", (double)inspection->record_count);
    cJSON_AddNumberToObject(object, "messages", (double)inspection->message_count);
    cJSON_AddNumberToObject(object, "damaged_places", (double)inspection->damage_count);
    cJSON_AddBoolToObject(object, "torn_tail", inspection->has_torn_tail);
    g_tree_foreach(inspection->sources, add_source, cJSON_AddArrayToObject(object, "sources"));
    return object;
}

static int compare_names(const void *left, const void *right, void *context)
{
    (void)context;
    return strverscmp(left, right);
}

/* Takes no lock. Fails if the WAL can't be read or is damaged; a torn tail is no failure. */
static bool inspect(const char *path, struct error *error)
{
    g_autoptr(GTree) sources = g_tree_new_full(compare_names, NULL, g_free, g_free);
    g_autoptr(GPtrArray) faults = g_ptr_array_new_with_free_func(g_free);
    struct inspection inspection = {.path = path, .sources = sources, .faults = faults};
    if (!wal_verify(path, &(struct wal_visitor){on_segment, on_record, on_fault, &inspection}, error))
        return false;
    bool as_text = !as_json && !shows_messages;
    if (as_text)
        print_text(&inspection);
    else if (!shows_messages)
        json_print(describe(&inspection));
    for (size_t i = 0; !as_text && i < faults->len; i++)
        log_warning("%s", (const char *)faults->pdata[i]);
    return inspection.damage_count == 0 ||
           error_set(error, "the WAL is damaged in %" PRIu64 " places", inspection.damage_count);
}

static bool check_arguments(const struct invocation *invocation, struct error *error)
{
    if (invocation->argument_count > 0)
        return invocation->argument_count == 1 || error_set(error, "name one WAL directory at most");
    if (!invocation->configuration)
        return error_set(error, "name the WAL's directory, or the configuration with -c FILE");
    return configuration_require(write_behind_settings_of(invocation->configuration), WRITE_BEHIND_PART,
                                 "wal inspect", error);
}

static enum exit_status run(const struct invocation *invocation)
{
    struct error error;
    if (!check_arguments(invocation, &error))
        return command_fail(EXIT_USAGE, &error);
    const char *path = invocation->argument_count == 1
                           ? invocation->arguments[0]
                           : write_behind_settings_of(invocation->configuration)->wal_dir;
    return inspect(path, &error) ? EXIT_OK : command_fail(EXIT_FAILED, &error);
}

static const GOptionEntry options[] = {
    {"json", 0, 0, G_OPTION_ARG_NONE, &as_json, "Print the summary as JSON", NULL},
    {"messages", 0, 0, G_OPTION_ARG_NONE, &shows_messages, "Print every message, as one JSON object per line",
     NULL},
    {0},
};

COMMAND(inspect_command) = {
    .name = "wal inspect",
    .arguments = "[DIRECTORY]",
    .summary = "Show what a write-ahead log (WAL) holds, and verify it",
    .options = options,
    .configuration_optional = true,
    .run = run,
};
