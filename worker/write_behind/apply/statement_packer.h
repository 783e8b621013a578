#pragma once

#include "worker/write_behind/apply/merge.h"

/* Steps of one kind, table and shape that can run as one SQL statement. */
struct statement {
    size_t number; /* its place in the order of running */
    struct step *first, *last;
    bool is_upsert;   /* INSERT ... ON DUPLICATE KEY UPDATE */
    bool keeps_order; /* the server takes its rows one after another, so a row may even come twice */
    struct statement *next;
};

/* Packs steps into few statements, such that each row's steps, and any two ordered steps that may depend on
 * each other, stay in source order. */
struct statement *statement_packer_pack(struct write_run *run, struct step *steps);
