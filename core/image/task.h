/* Decode tasks: the units of work that give a file to a codec, and return something small.
 *
 * A task runs in the calling thread, unless the program has started a sandbox (core/sandbox). It
 * then runs in a helper process, and its result comes back over a wire. */
#ifndef LOOKALIKE_IMAGE_TASK_H
#define LOOKALIKE_IMAGE_TASK_H

#include "image/image.h"

/* Carries a result out of a helper, as a stream of bytes. */
typedef struct lk_wire {
    /* Sends the bytes in the helper, and fills them in its parent. */
    bool (*transfer)(struct lk_wire *wire, void *data, size_t size);
    bool is_receiving;
    /* Set if the receiver could not allocate. */
    bool lacks_memory;
} lk_wire;

/* Transfers an object that has no pointer, bool or padding in it. */
#define LK_TRANSFER(wire, object) (wire)->transfer(wire, &(object), sizeof(object))

bool lk_transfer_flag(lk_wire *wire, bool *flag);
bool lk_transfer_orientation(lk_wire *wire, lk_orientation *orientation);
bool lk_transfer_info(lk_wire *wire, lk_image_info *info);

/* The receiver allocates `*data`. `size` must have been checked. */
bool lk_transfer_block(lk_wire *wire, uint8_t **data, size_t size);

/* The receiver's buffer must be empty. */
bool lk_transfer_buffer(lk_wire *wire, lk_buffer *buffer, size_t most_bytes);

typedef enum lk_decode_task_id {
    LK_PROBE_TASK,
    LK_FACTS_TASK,
    LK_PREVIEW_TASK,
    LK_SIGNATURE_TASK,
    LK_DETAIL_SIGNATURE_TASK,
    LK_MIDDLE_SIGNATURE_TASK,
    LK_SUBJECT_TASK,
    LK_CHANNEL_TASK,
    LK_LUMA_TASK,
} lk_decode_task_id;

typedef struct lk_decode_input {
    lk_bytes file;
    /* May be NULL. */
    const lk_image_limits *limits;
    /* Each task gives these its own meaning. */
    uint32_t arguments[2];
} lk_decode_input;

typedef struct lk_decode_task {
    lk_decode_task_id id;
    /* A result starts as so many zeros, unless the task has no `release`. */
    size_t result_bytes;
    bool (*run)(const lk_decode_input *input, void *result, lk_status *status);
    /* Runs at both ends of the wire. The sender may be hostile, so this checks each value before it
     * is used, and returns false for any that `run` could not have made. */
    bool (*transfer)(lk_wire *wire, const lk_decode_input *input, void *result);
    /* Frees what a result holds, even a half-made one. May be NULL. */
    void (*release)(void *result);
} lk_decode_task;

extern const lk_decode_task lk_probe_task;
extern const lk_decode_task lk_facts_task;
extern const lk_decode_task lk_preview_task;
/* In the library for dedupe, which only the command has. */
extern const lk_decode_task lk_luma_task;

/* After a failure, the result holds nothing. */
bool lk_decode_task_run(const lk_decode_task *task, const lk_decode_input *input, void *result,
                        lk_status *status);

/* Makes `result` as a task expects it. With `is_used`, it first frees what that holds. */
void lk_decode_task_reset(const lk_decode_task *task, void *result, bool is_used);

/* ---- On whose behalf a thread decodes ---- */

typedef struct lk_decode_client {
    /* Files of different tenants never meet in one helper. */
    uint64_t tenant;
    /* May be NULL. Returns true, and says why, if a slow task is no longer wanted. */
    bool (*has_gone)(void *context, lk_status *status);
    void *context;
} lk_decode_client;

/* The calling thread's, which it may change. It starts zeroed. */
lk_decode_client *lk_decode_client_of_thread(void);

/* ---- For the sandbox ---- */

typedef bool lk_decode_runner(void *context, const lk_decode_task *task,
                              const lk_decode_input *input, void *result, lk_status *status);

/* Sends every task of this process to `runner`, or with NULL to none. No thread may be decoding.
 * It applies to the whole process so that no caller can forget it. */
void lk_decode_tasks_divert(lk_decode_runner *runner, void *context);

/* If so, this process refuses to give a file to a codec. */
bool lk_decode_tasks_are_diverted(void);

#endif
