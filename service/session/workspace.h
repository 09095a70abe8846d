/* What the sessions of one thread share, without locks. */
#ifndef LOOKALIKE_SERVICE_SESSION_WORKSPACE_H
#define LOOKALIKE_SERVICE_SESSION_WORKSPACE_H

#include "service/session/blocks.h"

#include <lookalike/engine.h>

#include <stdatomic.h>

/* A job, and its place in a list. */
typedef struct lk_slot {
    lk_job *job;
    struct lk_slot *next;
    /* In flight, what it is expected to hold; spare, what it holds. */
    size_t bytes;
} lk_slot;

typedef struct lk_workspace {
    lk_engine *engine;
    size_t workers;
    size_t max_request_bytes;
    /* Set when the server begins to shut down. */
    const atomic_bool *draining;
    lk_blocks blocks;
    lk_slot *spare_slots;
    size_t spare_slot_bytes;
} lk_workspace;

/* A job with a zeroed request, or NULL. */
lk_slot *lk_workspace_take_slot(lk_workspace *workspace);

void lk_workspace_give_slot(lk_workspace *workspace, lk_slot *slot);

size_t lk_workspace_spare_bytes(const lk_workspace *workspace);

/* Frees all that is spare. */
void lk_workspace_trim(lk_workspace *workspace);

#endif
