#include "common/redis/settings.h"

#include <glib.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "common/config/reader.h"

enum { REDIS_PORT = 6379, SENTINEL_PORT = 26379 };

static bool parse_addresses(struct string_list nodes, int default_port, struct address *addresses,
                            struct arena *arena, struct error *error)
{
    for (size_t i = 0; i < nodes.count; i++) {
        if (!address_parse(nodes.items[i], default_port, &addresses[i], arena, error))
            return error_prefix(error, "nodes");
    }
    return true;
}

static bool finish_sentinel(void *object, struct arena *arena, struct error *error)
{
    struct sentinel_settings *sentinel = object;
    if (sentinel->nodes.count == 0)
        return error_set(error, "list at least one Sentinel in nodes");
    if (sentinel->password_file) {
        sentinel->password = config_read_secret(sentinel->password_file, arena, error);
        if (!sentinel->password)
            return false;
    }
    sentinel->addresses = ARENA_NEW(arena, struct address, sentinel->nodes.count);
    return parse_addresses(sentinel->nodes, SENTINEL_PORT, sentinel->addresses, arena, error);
}

static bool fail_to_load(const char *path, struct error *error)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return error_set(error, "cannot use %s: %s", path, reason ? reason : "it cannot be read");
}

static bool prepare_tls(struct redis_settings *settings, struct arena *arena, struct error *error)
{
    const struct redis_tls_settings *tls = &settings->tls;
    SSL_CTX *context =
        ARENA_ADOPT(arena, settings->tls_context = SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (!tls->ca_file)
        SSL_CTX_set_default_verify_paths(context);
    else if (!SSL_CTX_load_verify_locations(context, tls->ca_file, NULL))
        return fail_to_load(tls->ca_file, error);
    if (!tls->certificate_file)
        return !tls->key_file || error_set(error, "tls.key_file needs tls.certificate_file");
    if (!SSL_CTX_use_certificate_chain_file(context, tls->certificate_file))
        return fail_to_load(tls->certificate_file, error);
    const char *key_file = tls->key_file ? tls->key_file : tls->certificate_file;
    return SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) || fail_to_load(key_file, error);
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    struct redis_settings *settings = object;
    if (!settings->url_text && !settings->sentinel)
        return error_set(error, "set url, such as redis://127.0.0.1:6379, or sentinel");
    const char *url = settings->url_text ? settings->url_text : "redis://unused";
    if (!url_parse(url, REDIS_PORT, settings->password_file, &settings->url, arena, error))
        return false;
    gint64 database = 0;
    if (*settings->url.path &&
        !g_ascii_string_to_signed(settings->url.path, 10, 0, G_MAXINT, &database, NULL))
        return error_set(error, "the URL must end with the port or a database number, such as /0");
    settings->database = (int)database;

    settings->seed_count = 1 + settings->nodes.count;
    settings->seeds = ARENA_NEW(arena, struct address, settings->seed_count);
    settings->seeds[0] = settings->url.address;
    if (!parse_addresses(settings->nodes, REDIS_PORT, settings->seeds + 1, arena, error))
        return false;

    const struct redis_tls_settings *tls = &settings->tls;
    if (strcmp(settings->url.scheme, "rediss") == 0)
        return prepare_tls(settings, arena, error);
    if (strcmp(settings->url.scheme, "redis") != 0)
        return error_set(error, "the URL must start with redis://, or rediss:// for TLS");
    return !(tls->ca_file || tls->certificate_file || tls->key_file || tls->server_name) ||
           error_set(error, "tls is set, but the URL asks for none: start it with rediss://");
}

static const struct setting sentinel_settings[] = {
    {SETTING("master", SETTING_STRING, struct sentinel_settings, master), .required = true,
     .help = "The name under which the Sentinels know the primary."},
    {SETTING("nodes", SETTING_STRING_LIST, struct sentinel_settings, nodes), .required = true,
     .help = "The Sentinels, as `host:port`."},
    {SETTING("user", SETTING_STRING, struct sentinel_settings, user),
     .help = "The ACL user on the Sentinels."},
    {SETTING("password", SETTING_SECRET, struct sentinel_settings, password),
     .help = "The Sentinels' password."},
    {SETTING("password_file", SETTING_STRING, struct sentinel_settings, password_file),
     .help = "A file that holds the Sentinels' password."},
    {0},
};
static const struct setting_section sentinel_section = {sizeof(struct sentinel_settings), sentinel_settings,
                                                        finish_sentinel};

static const struct setting tls_settings[] = {
    {SETTING("ca_file", SETTING_STRING, struct redis_tls_settings, ca_file),
     .help = "PEM certificates to trust, in place of the system's."},
    {SETTING("certificate_file", SETTING_STRING, struct redis_tls_settings, certificate_file),
     .help = "The worker's own PEM certificate, for a server that asks for one."},
    {SETTING("key_file", SETTING_STRING, struct redis_tls_settings, key_file),
     .help = "That certificate's private key, unless it is in the same file."},
    {SETTING("server_name", SETTING_STRING, struct redis_tls_settings, server_name),
     .help = "The name that every node's certificate must carry. By default, the host connected to."},
    {0},
};
static const struct setting_section tls_section = {sizeof(struct redis_tls_settings), tls_settings, NULL};

static const struct setting settings[] = {
    {SETTING("url", SETTING_SECRET, struct redis_settings, url_text),
     .help = "`redis://user:password@host:port/database`, or `rediss://` for TLS. A Cluster is recognised "
             "from any one node. With `sentinel`, the URL is optional and its host is not used."},
    {SETTING("password_file", SETTING_STRING, struct redis_settings, password_file),
     .help = "A file that holds the password, in place of one in the URL."},
    {SETTING("nodes", SETTING_STRING_LIST, struct redis_settings, nodes),
     .help =
         "More Cluster nodes, as `host:port`, so that the worker can start while the URL's node is down."},
    {SETTING("timeout", SETTING_DURATION, struct redis_settings, timeout_ms), .fallback = "5s",
     .least = "10ms", .most = "10m",
     .help = "How long a connection or a reply may take before the node counts as down."},
    {SETTING("sentinel", SETTING_SECTION, struct redis_settings, sentinel), .section = &sentinel_section,
     .help = "Find the primary through Sentinel."},
    {SETTING("tls", SETTING_GROUP, struct redis_settings, tls), .section = &tls_section,
     .help = "Certificates for `rediss://`. The server's chain and name are always verified."},
    {0},
};

const struct setting_section redis_section = {sizeof(struct redis_settings), settings, finish};
