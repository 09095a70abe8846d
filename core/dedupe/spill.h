/* A private temporary file, with no name, for pictures that cannot be read a second time. It is
 * made when it is first written to. Any thread may use it. */
#ifndef LOOKALIKE_DEDUPE_SPILL_H
#define LOOKALIKE_DEDUPE_SPILL_H

#include "base/buffer.h"

#include <lookalike/scan.h>

typedef struct lk_spill lk_spill;

lk_spill *lk_spill_create(lk_status *status);

/* Accepts NULL. */
void lk_spill_destroy(lk_spill *spill);

/* These two set all of `place` but its member. A large picture is kept as its sketch. */
bool lk_spill_picture(lk_spill *spill, lk_bytes file, const lk_image_limits *limits,
                      lk_place *place, lk_status *status);
bool lk_spill_sketch(lk_spill *spill, lk_bytes sketch, lk_place *place, lk_status *status);

/* Replaces what `bytes` holds. */
bool lk_spill_read(lk_spill *spill, const lk_place *place, lk_buffer *bytes, lk_status *status);

/* Gives back the disk space of a place that will not be read again. */
void lk_spill_forget(lk_spill *spill, const lk_place *place);

#endif
