#include "common/config/url.h"

#include <glib.h>

#include "common/config/reader.h"
#include "common/secret.h"

struct address address_make(const char *host, int port, struct arena *arena)
{
    return (struct address){arena_copy(arena, text_from(host)).data, port,
                            arena_format(arena, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, port)};
}

static bool split_location(const char *location, int default_port, struct address *address, const char **path,
                           struct arena *arena, struct error *error)
{
    GUri *uri = g_uri_parse(arena_format(arena, "x://%s", location), G_URI_FLAGS_NONE, NULL);
    if (uri)
        ARENA_ADOPT(arena, uri, g_uri_unref);
    if (!uri || !*g_uri_get_host(uri) || strpbrk(g_uri_get_host(uri), " ,"))
        return error_set(error, "expected one host and an optional port, such as 127.0.0.1:%d", default_port);
    if (g_uri_get_query(uri) || g_uri_get_fragment(uri))
        return error_set(error, "options after ? or # are not read; give them as settings");
    int port = g_uri_get_port(uri);
    *address = address_make(g_uri_get_host(uri), port < 0 ? default_port : port, arena);
    *path = g_uri_get_path(uri) + (*g_uri_get_path(uri) == '/');
    return true;
}

bool address_parse(const char *text, int default_port, struct address *address, struct arena *arena,
                   struct error *error)
{
    const char *path;
    if (strpbrk(text, "/@"))
        return error_set(error, "expected a host and port, such as 127.0.0.1:%d, not a URL", default_port);
    return split_location(text, default_port, address, &path, arena, error);
}

/* Not left to GUri: a password taken from ${VARIABLE} arrives with its / ? # and @ unescaped. */
static bool split_credentials(const char *start, const char *end, struct url *url, struct arena *arena,
                              struct error *error)
{
    const char *colon = memchr(start, ':', (size_t)(end - start));
    const char *user = arena_adopt(arena, g_uri_unescape_segment(start, colon ? colon : end, NULL), g_free);
    const char *password =
        colon ? arena_adopt(arena, g_uri_unescape_segment(colon + 1, end, NULL), g_free) : "";
    if (!user || !password)
        return error_set(error, "write a %% in the user or password as %%25, or use password_file");
    url->user = *user ? user : NULL;
    url->password = *password ? password : NULL;
    secret_register(password);
    return true;
}

bool url_parse(const char *text, int default_port, const char *password_file, struct url *url,
               struct arena *arena, struct error *error)
{
    *url = (struct url){.scheme = g_uri_peek_scheme(text)};
    if (!url->scheme || !g_str_has_prefix(text + strlen(url->scheme), "://"))
        return error_set(error, "the URL must have the form scheme://user@host:port/database");
    const char *location = text + strlen(url->scheme) + strlen("://");
    const char *at = strrchr(location, '@');
    if (at && !split_credentials(location, at, url, arena, error))
        return false;
    if (!split_location(at ? at + 1 : location, default_port, &url->address, &url->path, arena, error))
        return error_prefix(error, "the URL is not valid");
    if (!password_file)
        return true;
    if (url->password)
        return error_set(error, "the password is both in the URL and in password_file; keep one");
    url->password_file = password_file;
    url->password = config_read_secret(password_file, arena, error);
    return url->password;
}
