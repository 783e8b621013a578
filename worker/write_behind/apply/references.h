#pragma once

#include "worker/write_behind/apply/write_batch.h"

/* Asks the server which foreign keys refer to the batch's tables, if enough writes could merge or change
 * places once that is known. Where the server doesn't tell, the tables go on assuming that there are some. */
MUST_CHECK bool references_read(struct write_batch *batch);
