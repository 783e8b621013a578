#pragma once

/* Tells the service manager of a change, such as "READY=1". Does nothing when none is listening. */
void systemd_notify(const char *state);
