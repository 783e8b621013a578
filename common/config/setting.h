#pragma once

#include <stdint.h>

#include "common/arena.h"
#include "common/error.h"

/* Each setting is defined once, as a row of a table. Parsing, defaults, the reference page and the JSON
 * Schema all come from the rows. The comment beside each type gives the C type of its field. */
enum setting_type {
    SETTING_STRING,       /* const char *, NULL when unset */
    SETTING_SECRET,       /* a string that no message ever quotes */
    SETTING_BOOL,         /* bool */
    SETTING_INTEGER,      /* int64_t */
    SETTING_NUMBER,       /* double */
    SETTING_DURATION,     /* int64_t, in milliseconds */
    SETTING_SIZE,         /* int64_t, in bytes */
    SETTING_CHOICE,       /* an enum or int: the index in `choices` */
    SETTING_STRING_LIST,  /* struct string_list; a lone string is a list of one */
    SETTING_STRING_MAP,   /* struct string_map */
    SETTING_SECTION,      /* pointer to the section's struct, NULL when absent */
    SETTING_GROUP,        /* the section's struct in place, with its defaults when absent */
    SETTING_SECTION_LIST, /* struct section_list */
    SETTING_INLINE,       /* like a group, but with no name: its settings stand among their parent's */
};

/* The value of an integer, duration, size or choice that has no default and was left out. */
enum { SETTING_UNSET = -1 };

struct string_list {
    const char **items;
    size_t count;
};

struct string_map {
    const char **names;
    const char **values;
    size_t count;
};

struct section_list {
    void *items; /* an array of the section's struct */
    size_t count;
};

struct setting {
    const char *name;
    enum setting_type type;
    size_t offset;
    const char *help;
    const char *fallback; /* the default, as a user would write it */
    bool required;
    bool is_switch;             /* a section that may be written as `true`, for its defaults, or `false` */
    const char *least, *most;   /* limits, as a user would write them; numbers are never negative */
    const char *const *choices; /* ends with NULL; matched without regard to case */
    const struct setting_section *section;
    /* Judges a string, each string of a list or each name of a map, so that the error has that value's line.
     */
    bool (*check)(const char *value, struct error *error);
};

/* {SETTING("wal_dir", SETTING_STRING, struct my_settings, wal_dir), .fallback = "./wal", .help = "..."} */
#define SETTING(name_, type_, struct_, field) \
    .name = (name_), .type = (type_), .offset = offsetof(struct_, field)

struct setting_section {
    size_t size;
    const struct setting *settings; /* ends with {0} */
    /* Optional: runs once the section is read, to check settings against each other and fill in derived
     * fields. The arena lives as long as the configuration. An error gets the section's file and line. */
    bool (*finish)(void *object, struct arena *arena, struct error *error);
};

/* Copies of the named settings, those of inline ones included, with offsets from the start of this section's
 * struct. The array ends with {0}; free it with g_free. */
struct setting *setting_section_flatten(const struct setting_section *section);

/* A hash of a section's values, to tell whether two files say the same. The order of a list doesn't count. */
uint64_t setting_section_fingerprint(const struct setting_section *section, const void *object);
