#include "worker/write_behind/service/check.h"

#include <errno.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/kafka/check.h"
#include "worker/config/write_behind_settings.h"
#include "worker/write_behind/apply/applier.h"
#include "worker/write_behind/kafka/compaction.h"
#include "worker/write_behind/kafka/notes.h"
#include "worker/write_behind/stream/page.h"

static char *nearest_existing(const char *path)
{
    char *existing = g_canonicalize_filename(path, NULL);
    while (access(existing, F_OK) != 0 && (errno == ENOENT || errno == ENOTDIR)) {
        char *parent = g_path_get_dirname(existing);
        g_free(existing);
        existing = parent;
    }
    return existing;
}

static void check_wal_directory(const struct write_behind_settings *settings, struct findings *findings)
{
    g_autofree char *existing = nearest_existing(settings->wal_dir);
    struct statvfs disk;
    if (!g_file_test(existing, G_FILE_TEST_IS_DIR) || access(existing, W_OK | X_OK) != 0 ||
        statvfs(existing, &disk) != 0) {
        findings_fault(findings, "set wal_dir to a directory that the worker's user may write",
                       "the WAL cannot be kept in %s: %s is not a writable directory", settings->wal_dir,
                       existing);
        return;
    }
    g_autofree char *free_space = g_format_size_full(disk.f_bavail * disk.f_frsize, G_FORMAT_SIZE_IEC_UNITS);
    if (disk.f_bavail * disk.f_frsize < (uint64_t)settings->wal_max_size)
        findings_warn(findings, "make room, or lower wal_max_size",
                      "the disk of the WAL, %s, has %s free, which is less than wal_max_size",
                      settings->wal_dir, free_space);
    else
        findings_ok(findings, "the WAL can be kept in %s, with %s free", settings->wal_dir, free_space);
}

static void check_eviction(struct stream_access *access, const char *key, struct findings *findings)
{
    char policy[STREAM_POLICY_SIZE];
    if (!stream_find_unsafe_policy(access, policy))
        findings_warn(findings,
                      "allow the account INFO, or make sure yourself that maxmemory-policy isn't allkeys-*",
                      "cannot tell whether Redis may evict the stream %s: %s", key, access->failure.message);
    else if (*policy)
        findings_fault(findings, STREAM_POLICY_ADVICE,
                       "Redis may evict the stream %s, with its writes, under maxmemory-policy %s", key,
                       policy);
    else
        findings_ok(findings, "the stream %s can be read, and Redis won't evict it", key);
}

/* Returns whether Redis answered. Giving up a stream in nobody's name tries the scripts and changes nothing.
 */
static bool check_stream(const struct redis_settings *redis, const char *key, struct findings *findings)
{
    struct stream_access access;
    g_autoptr(redis_client_t) client = redis_client_new(redis);
    stream_access_init(&access, redis, client, key);
    AUTO_STREAM_PAGE(page);
    bool is_usable = stream_read(&access, &(struct position){.known = true}, false, 1, &page) &&
                     stream_disown(&access, "");
    bool answered = is_usable || access.was_refused;
    if (is_usable)
        check_eviction(&access, key, findings);
    else
        findings_fault(
            findings,
            answered ? "the key must be a stream, on Redis 6.2 or later, and the account needs +@stream "
                       "+@scripting +get +set +pexpire +del +info +time on it and on cachewarden:*"
                     : "fix the Redis node that holds the stream",
            "cannot use the stream %s: %s", key, access.failure.message);
    stream_access_clear(&access);
    return answered;
}

static void check_mysql(const struct configuration *configuration, struct findings *findings)
{
    AUTO_ARENA(arena);
    struct error error;
    struct mysql_connection *connection = mysql_connection_start(configuration->mysql, &arena, &error);
    if (connection)
        apply_check(&write_behind_settings_of(configuration)->apply, connection, findings);
    else
        findings_fault(findings, "check mysql.url and the account, and that the server is running",
                       "write-behind cannot reach MySQL: %s", error.message);
}

static void check_members(const struct configuration *configuration, const char *group,
                          struct findings *findings)
{
    struct notes notes = {mysql_connection_new(configuration->mysql), NOTES_OF_MEMBERS, true};
    const struct member_store store = notes_member_store(&notes);
    members_check(configuration->kafka, group, &store, 0, findings);
    mysql_connection_free(notes.connection);
}

void write_behind_check(const struct configuration *configuration, struct findings *findings)
{
    const struct write_behind_settings *settings = write_behind_settings_of(configuration);
    check_wal_directory(settings, findings);
    if (settings->topics.count > 0) {
        g_autofree char *group = g_strconcat(configuration->kafka->group, WRITE_BEHIND_GROUP_SUFFIX, NULL);
        kafka_check_topics(configuration->kafka, group, settings->topics, findings);
        compaction_check(configuration->kafka, group, settings->topics, findings);
        check_members(configuration, group, findings);
    }
    for (size_t i = 0; i < settings->streams.count; i++) {
        if (!check_stream(configuration->redis, settings->streams.items[i], findings))
            break;
    }
    check_mysql(configuration, findings);
}
