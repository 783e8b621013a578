#include "worker/write_behind/counter/drift.h"

#define MOST_UNITS INT64_C(999999999999999) /* as in reserve.lua */

void pending_steps_add(struct pending_steps *steps, const struct write *write, const struct column *column)
{
    const struct cell *cell = write_find_cell(write, column);
    if (write->op != WRITE_DELETE && !cell)
        return;
    if (write->op == WRITE_DELETE || write->op == WRITE_INSERT || !cell_is_added(cell) ||
        cell->form != CELL_UNITS || cell->is_rounded || cell->units > MOST_UNITS - steps->given ||
        cell->units < steps->taken - MOST_UNITS)
        steps->is_unknown = true;
    else if (cell->units < 0)
        steps->taken -= (int64_t)cell->units;
    else
        steps->given += (int64_t)cell->units;
}

/* The text ends with a NUL. */
static bool parse_units(struct text text, int64_t *units)
{
    return g_ascii_string_to_signed(text.data, 10, -MOST_UNITS, MOST_UNITS, units, NULL);
}

/* INCRBY takes only the plainest spelling. */
static bool parse_counter(struct text text, int64_t *units)
{
    char plain[24];
    return parse_units(text, units) && g_snprintf(plain, sizeof plain, "%" G_GINT64_FORMAT, *units) > 0 &&
           text_is(text, plain);
}

/* Any pending write may yet be refused, or skipped for its id. So units that it takes count as gone, and
 * units that it gives are handed out only once they have landed. */
struct counter_verdict counter_judge(enum counter_action action, struct text counter, struct text cell,
                                     const struct pending_steps *steps)
{
    if (action == COUNTER_LOAD ? counter.data != NULL : counter.data == NULL)
        return (struct counter_verdict){counter.data ? COUNTER_LIVE : COUNTER_MISSING, .is_final = true};
    int64_t found = 0, stored = 0;
    if (!parse_units(cell, &stored) || (counter.data && !parse_counter(counter, &found)))
        return (struct counter_verdict){COUNTER_UNREADABLE, .is_final = true};
    if (steps->is_unknown)
        return (struct counter_verdict){.is_final = false};

    int64_t least = stored - steps->taken, most = least + steps->given;
    bool may_be_refused = least < 0 && steps->taken > 0;
    if (action == COUNTER_LOAD)
        return steps->given > 0 || may_be_refused ? (struct counter_verdict){.is_final = false}
                                                  : (struct counter_verdict){COUNTER_LOADED, 0, least, true};
    int64_t wanted = CLAMP(found, least, most);
    bool is_exact = found == most || steps->given == 0;
    if (action == COUNTER_CHECK)
        return (struct counter_verdict){wanted == found ? COUNTER_RIGHT : COUNTER_OFF, found, wanted,
                                        is_exact || wanted != found};
    return (struct counter_verdict){wanted == found ? COUNTER_RIGHT : COUNTER_MENDED, found, wanted,
                                    is_exact && !may_be_refused};
}
