/* The rows of a deleted collection. Removing millions at once would hold up every other write, so a
 * large collection is only renamed in the store, to a name that no caller can use, and its rows go
 * in slices afterwards. A restart carries on with them.
 *
 * For the thread that writes the store. */
#ifndef LOOKALIKE_ENGINE_REMAINS_H
#define LOOKALIKE_ENGINE_REMAINS_H

#include "engine/engine.h"

/* Deletes a collection within a transaction. `remains` is set if rows are left: keep it if the
 * transaction commits, and destroy it if not. */
bool lk_remains_write(lk_collection *collection, lk_remains **remains, lk_status *status);

void lk_remains_keep(lk_engine *engine, lk_remains *remains);

/* Frees a whole list. Accepts NULL. */
void lk_remains_destroy(lk_remains *remains);

/* Whether a stored collection is one that was deleted. */
bool lk_remains_are(const lk_stored_collection *stored);

bool lk_remains_load(lk_engine *engine, uint32_t key, lk_status *status);

/* Removes one slice, in a transaction of its own. */
bool lk_remains_purge(lk_engine *engine, lk_status *status);

#endif
