#include "worker/invalidate/checks/check.h"

#include <errno.h>
#include <unistd.h>

#include "common/mysql/dump.h"
#include "common/redis/batch.h"
#include "worker/sources/binlog/binlog_source.h"
#include "worker/sources/binlog/server.h"
#include "worker/sources/binlog/store.h"

/* The server refuses a dump only in place of its first event. */
static bool try_dump(struct binlog_server *server, struct error *error)
{
    struct text event;
    return binlog_server_start_dump(server, server->files[server->file_count - 1].start, error) &&
           mysql_dump_read_event(server->dump, &event, error);
}

static void check_dump(const struct configuration *configuration, struct findings *findings)
{
    struct binlog_server server;
    struct binlog_end end;
    struct error error;
    binlog_server_init(&server, configuration, false);
    const char *address = server.settings.url.address.name;
    if (!binlog_server_open(&server, &error))
        findings_fault(findings,
                       "give the address and account of a server with log_bin, in mysql.url or "
                       "invalidate.binlog.url",
                       "cannot read the binlog at %s: %s", address, error.message);
    else if (!binlog_server_find_end(&server, &end, &error) || !binlog_server_list_files(&server, &error))
        findings_fault(
            findings,
            mysql_connection_server(server.queries)->is_mariadb
                ? "grant the account BINLOG MONITOR and REPLICATION SLAVE, as `cachewarden setup-sql` does"
                : "grant the account REPLICATION CLIENT and REPLICATION SLAVE, as `cachewarden setup-sql` "
                  "does",
            "cannot list the binlog's files at %s: %s", address, error.message);
    else if (!try_dump(&server, &error))
        findings_fault(
            findings,
            "grant the account REPLICATION SLAVE, as `cachewarden setup-sql` does; behind a proxy, "
            "set invalidate.binlog.url",
            "MySQL at %s does not send its binlog: %s", address, error.message);
    else
        findings_ok(findings, "MySQL at %s sends its binlog", address);
    binlog_server_clear(&server);
}

/* Both scripts leave their key as it was. No entry can have the id 0-0, which Redis finds only after it has
 * allowed the command. */
static const struct {
    const char *key, *source, *purpose, *advice;
} redis_trials[] = {
    {BINLOG_CHECKPOINTS_KEY,
     "redis.call('HDEL', KEYS[1], '') redis.call('TIME') redis.call('HGET', KEYS[1], '') "
     "redis.call('HGETALL', KEYS[1]) redis.call('HSET', KEYS[1], '', '') "
     "return redis.call('HDEL', KEYS[1], '')",
     "the binlog's position",
     "Give the account +eval +evalsha +time +hget +hgetall +hset +hdel and ~cachewarden:*"},
    {BINLOG_DEAD_LETTERS_KEY,
     "redis.call('XDEL', KEYS[1], '0-1') redis.call('XRANGE', KEYS[1], '0-1', '0-1') "
     "local refusal = redis.pcall('XADD', KEYS[1], '0-0', '', '') "
     "return string.find(refusal.err, '0-0', 1, true) or refusal",
     "dead letters", "Give the account +eval +evalsha +xadd +xdel +xrange and ~cachewarden:*"},
};

static void check_redis(const struct redis_settings *settings, struct findings *findings)
{
    g_autoptr(redis_client_t) client = redis_client_new(settings);
    for (size_t i = 0; i < G_N_ELEMENTS(redis_trials); i++) {
        struct redis_script script;
        struct error error;
        AUTO_REDIS_BATCH(batch);
        redis_script_init(&script, redis_trials[i].source);
        redis_batch_add_script(&batch, &script, text_from(redis_trials[i].key), (struct redis_command){0});
        if (redis_batch_run(&batch, client, &error))
            findings_ok(findings, "Redis can keep %s", redis_trials[i].purpose);
        else
            findings_fault(findings, redis_trials[i].advice, "Redis cannot keep %s in %s: %s",
                           redis_trials[i].purpose, redis_trials[i].key, error.message);
    }
}

/* The service creates what is missing, so the nearest directory that exists decides. */
static void check_state_dir(const char *directory, struct findings *findings)
{
    g_autofree char *whole = g_canonicalize_filename(directory, NULL), *nearest = g_strdup(whole);
    while (access(nearest, F_OK) != 0 && errno == ENOENT && !g_file_test(nearest, G_FILE_TEST_IS_SYMLINK)) {
        g_autofree char *missing = nearest;
        nearest = g_path_get_dirname(missing);
    }
    g_autofree char *inside = g_build_filename(nearest, ".", NULL);
    if (access(inside, W_OK | X_OK) == 0)
        findings_ok(findings, "a copy of the position can be kept in %s", whole);
    else
        findings_fault(findings,
                       "let the worker's user write there, or choose another invalidate.binlog.state_dir",
                       "cannot keep a copy of the position in %s: %s", whole, g_strerror(errno));
}

void binlog_source_check(const struct configuration *configuration, struct findings *findings)
{
    check_dump(configuration, findings);
    check_redis(configuration->redis, findings);
    check_state_dir(invalidate_settings_of(configuration)->binlog->state_dir, findings);
}
