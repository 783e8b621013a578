#pragma once

#include "common/config/setting.h"
#include "common/config/url.h"

/* From the weakest to the strongest. */
enum mysql_tls_mode {
    MYSQL_TLS_DISABLED,
    MYSQL_TLS_PREFERRED,
    MYSQL_TLS_REQUIRED,
    MYSQL_TLS_VERIFY_CA,
    MYSQL_TLS_VERIFY_IDENTITY,
};

struct mysql_tls_settings {
    int mode; /* as written, so it may be SETTING_UNSET: see mysql_settings_tls_mode */
    const char *ca_file;
    const char *certificate_file;
    const char *key_file;
};

struct mysql_settings {
    const char *url_text;
    const char *password_file;
    int64_t connect_timeout_ms;
    int64_t timeout_ms;
    struct mysql_tls_settings tls;

    struct url url;        /* its path is the database, and may be empty */
    bool uses_tls;         /* the scheme or a certificate file asks for TLS */
    bool has_generated_ca; /* ca_file holds only authorities that MySQL servers made for themselves */
};

enum mysql_tls_mode mysql_settings_tls_mode(const struct mysql_settings *settings);

extern const struct setting_section mysql_section;
