#include "common/mysql/settings.h"

#include <errno.h>
#include <glib.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <unistd.h>

enum { DEFAULT_PORT = 3306 };

static bool check_readable(const char *path, struct error *error)
{
    return access(path, R_OK) == 0 || error_set(error, "cannot read %s: %s", path, g_strerror(errno));
}

/* At its first start, MySQL makes an authority and with it signs one server certificate, which names no host.
 * So that authority identifies the server as a name would. */
static bool holds_only_generated_authorities(const char *path)
{
    BIO *file = BIO_new_file(path, "r");
    size_t count = 0, generated = 0;
    for (X509 *authority; file && (authority = PEM_read_bio_X509_AUX(file, NULL, NULL, NULL)); count++) {
        char subject[256];
        X509_NAME_oneline(X509_get_subject_name(authority), subject, sizeof subject);
        generated += g_pattern_match_simple("/CN=MySQL_Server_*_Auto_Generated_CA_Certificate", subject);
        X509_free(authority);
    }
    BIO_free(file);
    ERR_clear_error(); /* the end of the file is one */
    return count > 0 && generated == count;
}

enum mysql_tls_mode mysql_settings_tls_mode(const struct mysql_settings *settings)
{
    if (settings->tls.mode >= (settings->uses_tls ? MYSQL_TLS_REQUIRED : MYSQL_TLS_DISABLED))
        return settings->tls.mode;
    if (!settings->uses_tls)
        return MYSQL_TLS_PREFERRED;
    return settings->has_generated_ca ? MYSQL_TLS_VERIFY_CA : MYSQL_TLS_VERIFY_IDENTITY;
}

static bool check_tls_mode(const struct mysql_settings *settings, struct error *error)
{
    const struct mysql_tls_settings *tls = &settings->tls;
    if (tls->mode == SETTING_UNSET)
        return true;
    if (tls->mode < MYSQL_TLS_REQUIRED && settings->uses_tls)
        return error_set(error, "mysqls:// and certificate files require TLS, which tls.mode does not");
    if (tls->mode == MYSQL_TLS_REQUIRED && tls->ca_file)
        return error_set(error, "tls.mode required verifies nothing; with tls.ca_file, write verify_ca");
    if (tls->mode == MYSQL_TLS_VERIFY_CA && !tls->ca_file)
        return error_set(error, "tls.mode verify_ca needs tls.ca_file, since anyone can get a certificate "
                                "from the system's authorities");
    return true;
}

static bool finish(void *object, struct arena *arena, struct error *error)
{
    struct mysql_settings *settings = object;
    const struct mysql_tls_settings *tls = &settings->tls;
    if (!url_parse(settings->url_text, DEFAULT_PORT, settings->password_file, &settings->url, arena, error))
        return false;
    bool secure_scheme = strcmp(settings->url.scheme, "mysqls") == 0;
    if (!secure_scheme && strcmp(settings->url.scheme, "mysql") != 0)
        return error_set(error, "the URL must start with mysql://, or mysqls:// for TLS");
    if (tls->key_file && !tls->certificate_file)
        return error_set(error, "tls.key_file needs tls.certificate_file");
    settings->uses_tls = secure_scheme || tls->ca_file || tls->certificate_file;
    settings->has_generated_ca = tls->ca_file && holds_only_generated_authorities(tls->ca_file);
    return check_tls_mode(settings, error);
}

static const char *const tls_modes[] = {"disabled",  "preferred",       "required",
                                        "verify_ca", "verify_identity", NULL};

static const struct setting tls_settings[] = {
    {SETTING("mode", SETTING_CHOICE, struct mysql_tls_settings, mode), .choices = tls_modes,
     .help = "As the `mysql` client's `--ssl-mode`. Left out, it is `preferred` for a plain `mysql://`. With "
             "`mysqls://` or any of these files it is `verify_identity`, or `verify_ca` if `ca_file` is the "
             "`ca.pem` that MySQL generated."},
    {SETTING("ca_file", SETTING_STRING, struct mysql_tls_settings, ca_file), .check = check_readable,
     .help = "PEM certificates to trust, in place of the system's."},
    {SETTING("certificate_file", SETTING_STRING, struct mysql_tls_settings, certificate_file),
     .check = check_readable, .help = "The worker's own PEM certificate, for an account that requires one."},
    {SETTING("key_file", SETTING_STRING, struct mysql_tls_settings, key_file), .check = check_readable,
     .help = "That certificate's private key, unless it is in the same file."},
    {0},
};
static const struct setting_section tls_section = {sizeof(struct mysql_tls_settings), tls_settings, NULL};

static const struct setting settings[] = {
    {SETTING("url", SETTING_SECRET, struct mysql_settings, url_text), .required = true,
     .help = "`mysql://user:password@host:port/database`, or `mysqls://` for verified TLS, for MySQL and "
             "MariaDB alike. The worker's own tables live in that database."},
    {SETTING("password_file", SETTING_STRING, struct mysql_settings, password_file),
     .help = "A file that holds the password, in place of one in the URL. It is read at each connect."},
    {SETTING("connect_timeout", SETTING_DURATION, struct mysql_settings, connect_timeout_ms),
     .fallback = "5s", .least = "1s", .most = "10m",
     .help = "How long connecting may take, rounded up to whole seconds."},
    {SETTING("timeout", SETTING_DURATION, struct mysql_settings, timeout_ms), .fallback = "30s",
     .least = "2s", .most = "1h",
     .help = "How long a statement may take before the server counts as down. A wait for a lock is given up, "
             "and tried again, after half of this."},
    {SETTING("tls", SETTING_GROUP, struct mysql_settings, tls), .section = &tls_section,
     .help = "How the connection is encrypted, and how the server is verified."},
    {0},
};

const struct setting_section mysql_section = {sizeof(struct mysql_settings), settings, finish};
