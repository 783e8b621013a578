#pragma once

#include "common/arena.h"
#include "common/error.h"

struct address {
    const char *host; /* an IPv6 address has no brackets */
    int port;
    const char *name; /* host:port, for people */
};

struct url {
    const char *scheme;        /* in lower case */
    const char *user;          /* NULL when absent, as is the password */
    const char *password;      /* as it was at the start: log in with config_current_password */
    const char *password_file; /* where it came from, or NULL */
    struct address address;
    const char *path; /* without its slash; may be empty */
};

struct address address_make(const char *host, int port, struct arena *arena);
/* "host", "host:port" or "[::1]:port". */
MUST_CHECK bool address_parse(const char *text, int default_port, struct address *address,
                              struct arena *arena, struct error *error);

/* scheme://[user[:password]@]host[:port][/path]. The password ends at the last @, so only % must be escaped
 * in it. `password_file`, if not NULL, supplies the password. It is registered as a secret, and no error
 * quotes the URL. */
MUST_CHECK bool url_parse(const char *text, int default_port, const char *password_file, struct url *url,
                          struct arena *arena, struct error *error);
