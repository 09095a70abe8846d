/* A collection in memory, searched by an engine's workers. One thread at a time uses it. */
#ifndef LOOKALIKE_DEDUPE_LOCAL_JUDGE_H
#define LOOKALIKE_DEDUPE_LOCAL_JUDGE_H

#include <lookalike/dedupe.h>
#include <lookalike/source.h>

typedef struct lk_local_judge lk_local_judge;

/* `pictures` may be NULL. `judge` lasts until the close. */
lk_local_judge *lk_local_judge_open(const lk_settings *settings, const lk_picture_source *pictures,
                                    size_t workers, lk_judge *judge, lk_status *status);

/* Stores a reference's id, hash and key, whatever is near it, before the next request is scored. */
bool lk_local_judge_put(lk_local_judge *local, const lk_reference *reference, lk_status *status);

/* Accepts NULL. */
void lk_local_judge_close(lk_local_judge *local);

#endif
