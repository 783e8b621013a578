#include "client/handle.h"

#include <glib.h>
#include <signal.h>

#include "common/config/reader.h"
#include "common/embed.h"
#include "common/log.h"
#include "common/secret.h"

EMBED_TEXT(client_tag_source, "client/scripts/tag.lua");
EMBED_TEXT(client_bloom_source, "client/scripts/bloom.lua");
EMBED_TEXT(client_broadcast_source, "client/scripts/broadcast.lua");

static _Thread_local struct error last_error;

enum cachewarden_status handle_report(enum cachewarden_status status, const struct error *error)
{
    last_error = *error;
    return status;
}

const char *cachewarden_error(void)
{
    /* Redacted here and not at the failure, which in an outage is on the hot path. */
    g_autofree char *redacted = secret_redact(last_error.message);
    error_write(&last_error, "%s", redacted);
    return last_error.message;
}

/* By default, writing to a connection that the server has closed would end the host program. */
static void survive_broken_pipes(void)
{
    struct sigaction current;
    if (sigaction(SIGPIPE, NULL, &current) == 0 && current.sa_handler == SIG_DFL)
        signal(SIGPIPE, SIG_IGN);
}

static bool start(struct cachewarden *cache)
{
    const struct client_settings *settings = &cache->settings;
    survive_broken_pipes();
    log_configure(LOG_LEVEL_NONE, LOG_FORMAT_PLAIN); /* standard error is the host's */
    if (settings->delete_topic || settings->write_topic) {
        cache->sender = shared_producer_new(settings->kafka, settings->write_topic != NULL,
                                            (int)settings->send_timeout_ms, &last_error);
        if (!cache->sender)
            return false;
    }
    redis_script_init(&cache->tag_script, client_tag_source);
    redis_script_init(&cache->broadcast_script, client_broadcast_source);
    redis_script_init(&cache->bloom_script, client_bloom_source);
    cache->pool = redis_pool_new(settings);
    cache->gate = load_gate_new(settings);
    if (settings->local_cache) {
        cache->local = local_cache_new((size_t)settings->local_cache->size);
        cache->follower = broadcast_follower_new(settings, cache->local, cache->pool, &last_error);
        if (!cache->follower)
            return false;
    }
    return true;
}

static struct cachewarden *finish_opening(struct cachewarden *cache, bool is_configured)
{
    if (is_configured && start(cache))
        return cache;
    cachewarden_close(cache);
    return NULL;
}

struct cachewarden *cachewarden_open(const char *settings)
{
    struct cachewarden *cache = g_new0(struct cachewarden, 1);
    return finish_opening(cache, config_read("settings", text_from(settings ? settings : ""), &client_section,
                                             &cache->settings, &cache->arena, &last_error));
}

struct cachewarden *cachewarden_open_file(const char *path)
{
    struct cachewarden *cache = g_new0(struct cachewarden, 1);
    return finish_opening(cache, config_read_file(path ? path : "", &client_section, &cache->settings,
                                                  &cache->arena, &last_error));
}

void cachewarden_close(struct cachewarden *cache)
{
    if (!cache)
        return;
    broadcast_follower_free(cache->follower);
    local_cache_free(cache->local);
    shared_producer_free(cache->sender);
    g_clear_pointer(&cache->gate, load_gate_free);
    g_clear_pointer(&cache->pool, redis_pool_free);
    arena_free(&cache->arena);
    g_free(cache);
}
