/* The backend that keeps nothing on disk. A transaction is a list of changes whose memory is
 * already allocated, so a commit cannot fail half way. */
#include "store/backend.h"
#include "store/record_map.h"

#include <stdlib.h>
#include <string.h>

/* Room for an ordinary group commit is kept; a bulk load's is given back. */
enum { KEPT_CHANGE_BYTES = 256 << 10 };

typedef enum change_kind { CHANGE_INSERT, CHANGE_PAYLOAD, CHANGE_REMOVE } change_kind;

typedef struct pending_change {
    change_kind kind;
    /* Owned until the commit. NULL in a removal. */
    lk_record *record;
    uint64_t first;
    uint64_t last;
} pending_change;

typedef struct memory_store {
    lk_record_map *map;
    lk_buffer changes;
} memory_store;

static void memory_close(void *state) {
    memory_store *memory = state;
    if (memory != NULL) {
        lk_record_map_destroy(memory->map);
        lk_buffer_release(&memory->changes);
        free(memory);
    }
}

void *lk_memory_open(lk_status *status) {
    memory_store *memory = calloc(1, sizeof *memory);
    if (memory != NULL) {
        memory->map = lk_record_map_create();
    }
    if (memory == NULL || memory->map == NULL) {
        memory_close(memory);
        lk_fail_memory(status);
        return NULL;
    }
    return memory;
}

/* Returns the record for the caller to complete, or NULL when out of memory. */
static lk_record *queue_record(memory_store *memory, change_kind kind, uint64_t number,
                               lk_bytes payload) {
    lk_record *record = malloc(sizeof *record + payload.size);
    pending_change *change = record ? lk_buffer_extend(&memory->changes, sizeof *change) : NULL;
    if (change == NULL) {
        free(record);
        return NULL;
    }
    *record = (lk_record){
        .number = number, .payload_size = (uint32_t)payload.size, .details = {.found = true}};
    if (payload.size > 0) {
        memcpy(record->payload, payload.data, payload.size);
    }
    *change = (pending_change){.kind = kind, .record = record};
    return record;
}

static bool memory_insert(void *state, uint64_t number, const lk_stored_reference *reference,
                          lk_status *status) {
    if (reference->digest.size == 0 && reference->lease_until_ms == 0 &&
        reference->payload.size == 0) {
        return true;
    }
    lk_record *record = queue_record(state, CHANGE_INSERT, number, reference->payload);
    if (record == NULL) {
        return lk_fail_memory(status);
    }
    record->details.leased = reference->lease_until_ms != 0;
    record->details.has_digest = reference->digest.size != 0;
    if (record->details.has_digest) {
        memcpy(record->details.digest, reference->digest.data, LK_DIGEST_BYTES);
    }
    return true;
}

static bool memory_remove(void *state, uint64_t first, uint64_t last, lk_status *status) {
    memory_store *memory = state;
    pending_change change = {.kind = CHANGE_REMOVE, .first = first, .last = last};
    return lk_buffer_append(&memory->changes, &change, sizeof change) || lk_fail_memory(status);
}

static bool memory_set_payload(void *state, uint64_t number, lk_bytes payload, lk_status *status) {
    return queue_record(state, CHANGE_PAYLOAD, number, payload) != NULL || lk_fail_memory(status);
}

static void apply(lk_record_map *map, const pending_change *change) {
    lk_record *record = change->record;
    if (change->kind == CHANGE_REMOVE) {
        lk_record_map_remove(map, change->first, change->last);
        return;
    }
    if (change->kind == CHANGE_PAYLOAD) {
        /* The digest carries over, and may come from earlier in this very transaction. */
        (void)lk_record_map_read(map, record->number, &record->details, NULL);
        record->details.leased = false;
    }
    lk_record_map_put(map, record);
}

static void forget_changes(memory_store *memory) {
    memory->changes.size = 0;
    if (memory->changes.capacity > KEPT_CHANGE_BYTES) {
        lk_buffer_release(&memory->changes);
    }
}

static bool memory_commit(void *state, lk_status *status) {
    (void)status;
    memory_store *memory = state;
    const pending_change *changes = (const void *)memory->changes.data;
    for (size_t index = 0; index < memory->changes.size / sizeof *changes; index++) {
        apply(memory->map, &changes[index]);
    }
    forget_changes(memory);
    return true;
}

static void memory_rollback(void *state) {
    memory_store *memory = state;
    const pending_change *changes = (const void *)memory->changes.data;
    for (size_t index = 0; index < memory->changes.size / sizeof *changes; index++) {
        free(changes[index].record);
    }
    forget_changes(memory);
}

static bool memory_read(void *state, uint64_t number, lk_details *details, lk_buffer *payload,
                        lk_status *status) {
    memory_store *memory = state;
    return lk_record_map_read(memory->map, number, details, payload) || lk_fail_memory(status);
}

const lk_backend lk_memory_backend = {
    .close = memory_close,
    .insert = memory_insert,
    .remove = memory_remove,
    .set_payload = memory_set_payload,
    .commit = memory_commit,
    .rollback = memory_rollback,
    .read = memory_read,
};
