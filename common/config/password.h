#pragma once

/* The password to log in with now, so that rotating one needs no restart. Call it at each connect, from any
 * thread. `loaded` is the password that the configuration was read with, and `file` the file that it came
 * from; either may be NULL. Free the result with g_free; it is NULL if there is no password. */
char *password_current(const char *file, const char *loaded);
