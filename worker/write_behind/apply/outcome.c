#include "worker/write_behind/apply/outcome.h"

static void settle_group(struct write *write, enum outcome outcome)
{
    for (struct write *member = write_group_start(write); member <= write + write->writes_after; member++) {
        member->outcome = outcome;
        member->reason = NULL;
    }
}

void write_refuse(struct write *write, const char *reason)
{
    settle_group(write, OUTCOME_REFUSED);
    write->reason = reason;
    write_note_missing_row(write);
}

const struct write *deletion_find_landed(const struct deletion *row)
{
    const struct write *write = row->last_delete;
    while (write && !write_has_landed(write))
        write = write->versioned->previous_delete;
    return write;
}

static bool is_above(const struct write *write, struct text other)
{
    struct text version = write->versioned->version;
    struct decimal left, right;
    if (write->table->version->class != CLASS_TEXT && decimal_parse(version, &left) &&
        decimal_parse(other, &right))
        return decimal_compare(&left, &right) > 0;
    return cell_compare(&(struct cell){.form = CELL_TEXT, .text = version},
                        &(struct cell){.form = CELL_TEXT, .text = other}) > 0;
}

static void follow_deletes(struct write *write)
{
    struct versioned_write *versioned = write->versioned;
    struct deletion *row = versioned->row;
    const struct write *landed = row->last_delete = deletion_find_landed(row);
    struct text deleted = landed ? landed->versioned->version : row->stored_version;
    versioned->is_superseded = deleted.data && !is_above(write, deleted);
    if (write->op != WRITE_DELETE || versioned->is_superseded)
        return;
    versioned->previous_delete = landed;
    row->last_delete = write;
}

/* A refused write doesn't use up its id, so that it can be sent again. */
bool write_settle_early(struct write *write)
{
    if (write->outcome != OUTCOME_PENDING)
        return true;
    struct write_id *id = write->id;
    if (id && ((id->is_stored && write->produced_ms < id->expires_ms) || write_has_landed(id->holder)))
        settle_group(write, OUTCOME_DUPLICATE);
    else if (write->misfit)
        write_refuse(write, write->misfit);
    if (write->outcome != OUTCOME_PENDING)
        return true;
    if (id)
        id->holder = write;
    if (write->versioned)
        follow_deletes(write);
    return false;
}

void write_reopen(struct write *write)
{
    if (write->table)
        write->outcome = OUTCOME_PENDING;
}

bool write_outlasts_rollback(const struct write *write)
{
    return write->table->has_triggers || (write->takes_id && write->table->forbids_id_gaps);
}

enum outcome write_group_outcome(const struct write *first)
{
    const struct write *write = first;
    while (write->outcome == OUTCOME_STALE && write->writes_after > 0)
        write++;
    return write->outcome;
}

const struct write *write_group_explain(const struct write *first, struct error *reason)
{
    const struct write *write = first;
    while (!write->reason)
        write++;
    error_write(reason, "%s", write->reason);
    write_message_blame(reason, write->writes_before, first->writes_after + 1U,
                        text_from(write->table_name ? write->table_name : ""));
    return write;
}
