/* A model of the instances' WALs. A wal_dir is a digit, the number of the instance. */
#pragma once

#include "tests/simulation/writes/database.h"
#include "worker/write_behind/write_state.h"

/* Where `expires` is set, records that MySQL has may go at once. */
void disks_begin(bool expires);
void disks_end(void);

/* Whether the instance's WAL has ever had the message on disk. */
bool disk_had_message(int instance, int number);
/* Whether any has had it in a contested record. */
bool disks_had_contested(int number);

/* Of the instance that has this WAL open, or NULL. */
struct write_state *disk_user(int instance);
