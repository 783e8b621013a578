#include "worker/cli/diagnosis/status.h"

#include "common/clock.h"
#include "worker/sources/binlog/server.h"
#include "worker/sources/binlog/store.h"

static bool add_position(const struct configuration *configuration, struct binlog_server *server,
                         struct redis_client *redis, cJSON *binlog, struct error *error)
{
    const struct invalidate_settings *settings = invalidate_settings_of(configuration);
    if (!binlog_server_open(server, error) || !binlog_server_list_files(server, error))
        return false;
    const struct reader_identity reader =
        reader_identity_of(binlog_server_identity(server), &settings->rules);
    struct binlog_checkpoint stored;
    if (!binlog_store_find(redis, settings->binlog->state_dir, &reader, &stored, error))
        return false;
    if (stored.saved_ms == 0)
        return error_set(error, "no position is stored yet, so the next start %s",
                         settings->start_from ? "goes by start_from" : "sweeps the rules' keys");
    int64_t done = stored.done.offset;
    cJSON_AddNumberToObject(binlog, "file", (double)binlog_file_of(done));
    cJSON_AddNumberToObject(binlog, "position", binlog_position_of(done));
    cJSON_AddNumberToObject(binlog, "saved_age_seconds",
                            (double)MAX(clock_wall_ms() - stored.saved_ms, 0) / 1000);
    if (stored.reader.server != reader.server || !binlog_server_file_at(server, done))
        return error_set(
            error,
            "the stored position is not in this server's binlog, so the next start sweeps the rules' keys");
    cJSON_ReplaceItemInObject(binlog, "lag_bytes",
                              cJSON_CreateNumber((double)binlog_server_bytes_between(
                                  server, done, server->files[server->file_count - 1].end)));
    return true;
}

bool binlog_status_describe(const struct configuration *configuration, struct redis_client *redis,
                            cJSON *binlog, struct error *error)
{
    struct binlog_server server;
    binlog_server_init(&server, configuration, false);
    bool is_described = add_position(configuration, &server, redis, binlog, error);
    binlog_server_clear(&server);
    return is_described;
}
