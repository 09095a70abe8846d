#ifndef LOOKALIKE_BACKUP_H
#define LOOKALIKE_BACKUP_H

#include <lookalike/status.h>

LK_BEGIN_PUBLIC

/* Copies the store in `folder`, as it was at one moment, into `destination`, which then serves as
 * a data folder. Another process may be using `folder` meanwhile. `destination` is made if it is
 * missing, and must not already hold a store. A failure leaves no partial copy. */
bool lk_backup(const char *folder, const char *destination, lk_status *status);

LK_END_PUBLIC

#endif
