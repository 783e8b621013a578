#include "common/mysql/tls.h"

#include <glib.h>
#include <openssl/x509.h>

#ifdef LIBMARIADB

/* libmariadb has no modes. Either it verifies the chain and the name, or it accepts a server without TLS, and
 * then sends MySQL the password in the clear as though there were TLS. So a login starts with the options
 * that treat the server's greeting rightly, and they are changed once the greeting has been answered. */

enum { FIRST_WITH_VERIFICATION_CALLBACK = 30400, PACKET_WRITTEN = 1 };

/* Exported for tracing plug-ins, but in no installed header. */
int ma_pvio_register_callback(my_bool is_added, void (*callback)(int event, MYSQL *handle,
                                                                 const unsigned char *data, size_t size));

static _Thread_local struct {
    MYSQL *handle; /* NULL except during a login */
    enum mysql_tls_mode mode;
} login;

static void set_flag(MYSQL *handle, enum mysql_option option, my_bool value)
{
    mysql_options(handle, option, &value);
}

static void on_packet(int event, MYSQL *handle, const unsigned char *data, size_t size)
{
    (void)data;
    (void)size;
    if (event != PACKET_WRITTEN || !login.handle || handle != login.handle)
        return;
    /* With the flag off, the chain is still verified against a CA file, but only by the older versions. */
    bool verifies_chain_anyway = mysql_get_client_version() < FIRST_WITH_VERIFICATION_CALLBACK;
    if (login.mode == MYSQL_TLS_PREFERRED && !(handle->server_capabilities & CLIENT_SSL))
        set_flag(handle, MYSQL_OPT_SSL_ENFORCE, false);
    else if (login.mode == MYSQL_TLS_REQUIRED || (login.mode == MYSQL_TLS_VERIFY_CA && verifies_chain_anyway))
        set_flag(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, false);
}

#ifdef MARIADB_TLS_VERIFY_TRUST
/* OpenSSL's handshake has checked the chain and the dates. The name is checked by the callback that this
 * replaces. */
static int refuse_a_bad_chain(void *tls, unsigned checks)
{
    (void)tls;
    (void)checks;
    return login.handle->net.tls_verify_status != MARIADB_TLS_VERIFY_OK;
}

static void verify_chain_only(MYSQL *handle)
{
    const char *library = "";
    mariadb_get_infov(handle, MARIADB_TLS_LIBRARY, &library);
    if (g_str_has_prefix(library, "OpenSSL"))
        mysql_optionsv(handle, MARIADB_OPT_TLS_VERIFICATION_CALLBACK, refuse_a_bad_chain);
}
#endif

static void set_mode(MYSQL *handle, enum mysql_tls_mode mode)
{
    login.handle = handle;
    login.mode = mode;
    set_flag(handle, MYSQL_OPT_SSL_ENFORCE, mode >= MYSQL_TLS_PREFERRED);
    set_flag(handle, MYSQL_OPT_SSL_VERIFY_SERVER_CERT, mode >= MYSQL_TLS_REQUIRED);
#ifdef MARIADB_TLS_VERIFY_TRUST
    if (mode == MYSQL_TLS_VERIFY_CA)
        verify_chain_only(handle);
#endif
}

void mysql_tls_start(void)
{
    ma_pvio_register_callback(true, on_packet);
}

void mysql_tls_end_login(void)
{
    login.handle = NULL;
}

#else

static void set_mode(MYSQL *handle, enum mysql_tls_mode mode)
{
    static const unsigned modes[] = {SSL_MODE_DISABLED, SSL_MODE_PREFERRED, SSL_MODE_REQUIRED,
                                     SSL_MODE_VERIFY_CA, SSL_MODE_VERIFY_IDENTITY};
    bool encrypt_password = true;
    mysql_options(handle, MYSQL_OPT_SSL_MODE, &modes[mode]);
    mysql_options(handle, MYSQL_OPT_GET_SERVER_PUBLIC_KEY, &encrypt_password);
}

void mysql_tls_start(void)
{
}

void mysql_tls_end_login(void)
{
}

#endif

void mysql_tls_begin_login(MYSQL *handle, const struct mysql_settings *settings)
{
    const struct mysql_tls_settings *tls = &settings->tls;
    enum mysql_tls_mode mode = mysql_settings_tls_mode(settings);
    if (tls->ca_file)
        mysql_options(handle, MYSQL_OPT_SSL_CA, tls->ca_file);
    else if (mode == MYSQL_TLS_VERIFY_IDENTITY)
        mysql_options(handle, MYSQL_OPT_SSL_CAPATH, X509_get_default_cert_dir());
    if (tls->certificate_file) {
        mysql_options(handle, MYSQL_OPT_SSL_CERT, tls->certificate_file);
        mysql_options(handle, MYSQL_OPT_SSL_KEY, tls->key_file ? tls->key_file : tls->certificate_file);
    }
    set_mode(handle, mode);
}
