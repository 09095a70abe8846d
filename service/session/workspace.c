#include "service/session/workspace.h"

#include <stdlib.h>

enum { MOST_SPARE_SLOT_BYTES = 32 * 1024 * 1024 };

static void destroy(lk_slot *slot) {
    lk_job_destroy(slot->job);
    free(slot);
}

lk_slot *lk_workspace_take_slot(lk_workspace *workspace) {
    lk_slot *slot = workspace->spare_slots;
    if (slot != NULL) {
        workspace->spare_slots = slot->next;
        workspace->spare_slot_bytes -= slot->bytes;
        slot->next = NULL;
        return slot;
    }
    slot = calloc(1, sizeof *slot);
    if (slot == NULL) {
        return NULL;
    }
    slot->job = lk_job_create();
    if (slot->job == NULL) {
        free(slot);
        return NULL;
    }
    return slot;
}

void lk_workspace_give_slot(lk_workspace *workspace, lk_slot *slot) {
    slot->bytes = lk_job_clear(slot->job);
    if (workspace->spare_slot_bytes + slot->bytes > MOST_SPARE_SLOT_BYTES) {
        destroy(slot);
        return;
    }
    slot->next = workspace->spare_slots;
    workspace->spare_slots = slot;
    workspace->spare_slot_bytes += slot->bytes;
}

size_t lk_workspace_spare_bytes(const lk_workspace *workspace) {
    return workspace->blocks.spare_bytes + workspace->spare_slot_bytes;
}

void lk_workspace_trim(lk_workspace *workspace) {
    while (workspace->spare_slots != NULL) {
        destroy(lk_workspace_take_slot(workspace));
    }
    lk_blocks_trim(&workspace->blocks);
}
