#ifndef LOOKALIKE_STORE_INSPECT_H
#define LOOKALIKE_STORE_INSPECT_H

#include "store/folder.h"

/* Tells whether the folder holds a store, and fails if that is damaged, foreign or too new.
 * Changes no file. Unless the folder is locked, a server may be writing, and only what a server
 * never changes is checked. */
bool lk_inspect(const lk_folder *folder, bool *exists, lk_status *status);

#endif
