#pragma once

#include <glib.h>

#include "worker/config/configuration.h"

enum exit_status {
    EXIT_OK = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_UNKNOWN = 3 /* of a wait that ran out */
};

struct invocation {
    /* Loaded from -c FILE. NULL only for a command whose configuration is optional, when none was named. */
    const struct configuration *configuration;
    const char *path; /* of that file, whether or not it exists */
    char **arguments; /* what follows the command's name, without the options */
    int argument_count;
};

struct command {
    const char *name;      /* one word, or two: "wal inspect" */
    const char *arguments; /* for the usage line, such as "[FILE]"; NULL if it takes none */
    const char *summary;
    const GOptionEntry *options; /* may be NULL; -c and --help are added */
    bool configuration_optional;
    bool takes_path_only; /* it loads or creates the file itself */
    enum exit_status (*run)(const struct invocation *invocation);
};

/* At file scope: COMMAND(my_command) = {.name = ...}; */
#define COMMAND(variable) \
    static const struct command variable; \
    __attribute__((constructor)) static void register_##variable(void) \
    { \
        command_register(&(variable)); \
    } \
    static const struct command variable

void command_register(const struct command *command);

/* Prints the error and returns `status`. */
enum exit_status command_fail(enum exit_status status, const struct error *error);

/* Finds the command that the arguments name, and runs it. */
enum exit_status command_dispatch(int count, char **arguments);
