#include "common/config/password.h"

#include <glib.h>

#include "common/config/reader.h"
#include "common/log.h"

char *password_current(const char *file, const char *loaded)
{
    /* A pipe gives its content only once, and a file may be removed once the program has started. */
    if (!file || !g_file_test(file, G_FILE_TEST_IS_REGULAR))
        return g_strdup(loaded);
    AUTO_ARENA(arena);
    struct error error;
    const char *fresh = config_read_secret(file, &arena, &error);
    if (!fresh)
        log_warning("logging in with the password that was read at the start: %s", error.message);
    char *password = g_strdup(fresh ? fresh : loaded);
    return password;
}
