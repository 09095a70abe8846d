/* The life of a helper: it loads its libraries, confines itself, and runs one task after another.
 * It exits as soon as anything is wrong with its parent. */
#include "sandbox/internal.h"

#include "hash/hash.h"
#include "verify/verify.h"

#include <lookalike/cpu.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void reply(lk_reply_kind kind, uint64_t value) {
    lk_reply_message message = {kind, value};
    if (write(LK_SOCKET_DESCRIPTOR, &message, sizeof message) != sizeof message) {
        _exit(EXIT_FAILURE);
    }
}

static void receive(void *message, size_t size) {
    if (read(LK_SOCKET_DESCRIPTOR, message, size) != (ssize_t)size) {
        _exit(EXIT_SUCCESS);
    }
}

static void ask(lk_reply_kind kind, uint64_t value) {
    uint8_t go_on = 0;
    reply(kind, value);
    receive(&go_on, sizeof go_on);
}

static void ask_for_memory(size_t bytes) {
    ask(LK_REPLY_WANTS_MEMORY, bytes);
}

static void ask_for_library(lk_library_id library) {
    reply(LK_REPLY_WANTS_LIBRARY, library);
    _exit(EXIT_SUCCESS);
}

/* ---- One task ---- */

typedef struct sender {
    lk_wire wire;
    lk_window window;
    size_t filled;
} sender;

static bool send_bytes(lk_wire *wire, void *data, size_t size) {
    sender *self = (sender *)wire;
    for (size_t sent = 0; sent < size;) {
        if (self->filled == self->window.size) {
            ask(LK_REPLY_PART, self->filled);
            self->filled = 0;
        }
        size_t room = self->window.size - self->filled;
        size_t part = size - sent < room ? size - sent : room;
        memcpy(self->window.data + self->filled, (const uint8_t *)data + sent, part);
        self->filled += part;
        sent += part;
    }
    return true;
}

/* For a file that is larger than the window. NULL when out of memory. */
static uint8_t *gather_file(lk_window window, size_t size) {
    uint8_t *file = malloc(size);
    for (size_t at = 0; file != NULL && at < size; at += window.size) {
        if (at > 0) {
            ask(LK_REPLY_WANTS_INPUT, 0);
        }
        memcpy(file + at, window.data, size - at < window.size ? size - at : window.size);
    }
    return file;
}

static void report_failure(lk_window window, const lk_status *status) {
    lk_failure_message failure = {0};
    (void)snprintf(failure.reason, sizeof failure.reason, "%s", status->reason);
    (void)snprintf(failure.message, sizeof failure.message, "%s", status->message);
    memcpy(window.data, &failure, sizeof failure);
    reply(LK_REPLY_FAILED, sizeof failure);
}

__attribute__((noinline)) static void serve(const lk_decode_task *task,
                                            const lk_request_message *request, lk_window window) {
    lk_status status = {0};
    bool is_large = request->file_bytes > window.size;
    uint8_t *gathered = is_large ? gather_file(window, request->file_bytes) : NULL;
    lk_image_limits limits = {.max_pixels = request->max_pixels,
                              .budget = lk_budget_create_proxy(request->budget_bytes,
                                                               request->granted_bytes,
                                                               ask_for_memory, &status)};
    lk_decode_input input = {{is_large ? gathered : window.data, request->file_bytes},
                             &limits,
                             {request->arguments[0], request->arguments[1]}};
    void *result = calloc(1, task->result_bytes);
    if (input.file.data == NULL || limits.budget == NULL || result == NULL) {
        lk_fail_memory(&status);
        report_failure(window, &status);
    } else if (lk_decode_task_run(task, &input, result, &status)) {
        sender out = {{.transfer = send_bytes}, window, 0};
        /* If the result fails a check here, it fails the same one in the parent. */
        (void)task->transfer(&out.wire, &input, result);
        reply(LK_REPLY_DONE, out.filled);
        lk_decode_task_reset(task, result, true);
    } else {
        report_failure(window, &status);
    }
    free(result);
    lk_budget_destroy(limits.budget);
    free(gathered);
}

/* As much as the usual codecs and reducers use. */
__attribute__((noinline)) static void wipe_stack(void) {
    uint8_t below[64 * 1024];
    explicit_bzero(below, sizeof below);
}

/* ---- The process ---- */

static const lk_decode_task *find_task(uint64_t id, const lk_decode_task *own_task) {
    static const lk_decode_task *const TASKS[] = {
        &lk_probe_task,   &lk_facts_task,   &lk_preview_task,          &lk_signature_task,
        &lk_subject_task, &lk_channel_task, &lk_detail_signature_task, &lk_middle_signature_task};
    for (size_t i = 0; i < sizeof TASKS / sizeof(const lk_decode_task *); i++) {
        if (TASKS[i]->id == id) {
            return TASKS[i];
        }
    }
    if (own_task == NULL || own_task->id != id) {
        abort();
    }
    return own_task;
}

void lk_sandbox_enter_if_helper(int count, char *const *arguments, const lk_decode_task *own_task) {
    if (count != 2 || strcmp(arguments[0], LK_HELPER_NAME) != 0) {
        return;
    }
    lk_confine_process();
    lk_window window = lk_window_map(LK_WINDOW_DESCRIPTOR);
    if (window.data == NULL) {
        _exit(EXIT_FAILURE);
    }
    (void)lk_kernel_level(&(lk_status){0});
    lk_libraries_fix((uint32_t)strtoul(arguments[1], NULL, 10), ask_for_library);
    reply(LK_REPLY_READY, (uint64_t)lk_confine_system_calls());
    for (;;) {
        lk_request_message request;
        receive(&request, sizeof request);
        serve(find_task(request.task, own_task), &request, window);
        wipe_stack();
    }
}
