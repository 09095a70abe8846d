#include "../commands.h"
#include "../message.h"
#include "dedupe/path_id.h"
#include "server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_IDS = 4096, MOST_BYTES = 256 * 1024 };

/* An id that the user gave. */
typedef struct target {
    lk_buffer id;
    bool found;
} target;

typedef struct removing {
    lk_remote remote;
    /* In byte order, each once. */
    target *targets;
    size_t target_count;
    /* The batch, and the bytes that it points to. */
    lk_bytes ids[MOST_IDS];
    size_t count;
    uint8_t bytes[MOST_BYTES];
    size_t size;
    uint64_t removed;
    lk_status failure;
} removing;

static lk_bytes id_of(const target *which) {
    return (lk_bytes){which->id.data, which->id.size};
}

static int compare_with_target(const void *key, const void *element) {
    lk_bytes left = *(const lk_bytes *)key;
    lk_bytes right = id_of(element);
    size_t shared = left.size < right.size ? left.size : right.size;
    int order = shared > 0 ? memcmp(left.data, right.data, shared) : 0;
    return order != 0 ? order : (left.size > right.size) - (left.size < right.size);
}

static int compare_targets(const void *left, const void *right) {
    lk_bytes id = id_of(left);
    return compare_with_target(&id, right);
}

/* An argument that is UTF-8 is an id as it stands. Any other can only be a path. */
static bool read_target(target *which, const char *argument, bool recursive, lk_status *status) {
    lk_bytes given = lk_bytes_of(argument);
    if (given.size == 0) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "usage", "an id is empty");
    }
    while (recursive && given.size > 0 && given.data[given.size - 1] == '/') {
        given.size--;
    }
    if (!(lk_bytes_are_text(given) ? lk_buffer_append(&which->id, given.data, given.size)
                                   : lk_append_path_id(&which->id, given))) {
        return lk_fail_memory(status);
    }
    return which->id.size <= LK_MAX_ID_BYTES ||
           lk_fail(status, LK_INVALID_ARGUMENT, "usage", "an id is %zu bytes; the most is %d",
                   which->id.size, LK_MAX_ID_BYTES);
}

static bool read_targets(removing *run, const lk_cli_options *options, lk_status *status) {
    run->targets = calloc(options->argument_count, sizeof *run->targets);
    if (run->targets == NULL) {
        return lk_fail_memory(status);
    }
    run->target_count = options->argument_count;
    for (size_t i = 0; i < run->target_count; i++) {
        if (!read_target(&run->targets[i], options->arguments[i], options->recursive, status)) {
            return false;
        }
    }
    qsort(run->targets, run->target_count, sizeof *run->targets, compare_targets);
    size_t kept = 0;
    for (size_t i = 0; i < run->target_count; i++) {
        if (kept > 0 && compare_targets(&run->targets[kept - 1], &run->targets[i]) == 0) {
            lk_buffer_release(&run->targets[i].id);
        } else {
            run->targets[kept++] = run->targets[i];
        }
    }
    run->target_count = kept;
    return true;
}

static bool flush(removing *run) {
    uint64_t deleted = 0;
    bool sent = run->count == 0 ||
                lk_client_delete_references(run->remote.client, &run->remote.call, run->ids,
                                            run->count, &deleted, &run->failure);
    run->removed += deleted;
    run->count = 0;
    run->size = 0;
    return sent;
}

/* `id` has 1 to LK_MAX_ID_BYTES. */
static bool queue(removing *run, lk_bytes id) {
    if ((run->count == MOST_IDS || id.size > MOST_BYTES - run->size) && !flush(run)) {
        return false;
    }
    run->ids[run->count++] = (lk_bytes){memcpy(run->bytes + run->size, id.data, id.size), id.size};
    run->size += id.size;
    return true;
}

static bool queue_if_below(void *context, const lk_reference *reference) {
    removing *run = context;
    lk_bytes id = reference->id;
    bool below = false;
    for (size_t end = 0; end <= id.size; end++) {
        if (end == id.size || id.data[end] == '/') {
            target *which = bsearch(&(lk_bytes){id.data, end}, run->targets, run->target_count,
                                    sizeof *run->targets, compare_with_target);
            if (which != NULL) {
                which->found = below = true;
            }
        }
    }
    return !below || id.size == 0 || id.size > LK_MAX_ID_BYTES || queue(run, id);
}

/* These two return how many targets were not there, and leave any failure in `run`. */
static size_t remove_below(removing *run) {
    lk_status status = {0};
    if (!lk_client_export_references(run->remote.client, &run->remote.call, queue_if_below, run,
                                     &status) ||
        !flush(run)) {
        run->failure = run->failure.code != LK_OK ? run->failure : status;
        return 0;
    }
    size_t missing = 0;
    for (size_t i = 0; i < run->target_count; i++) {
        if (!run->targets[i].found) {
            lk_say_about(id_of(&run->targets[i]), "no reference has this id, or one below it");
            missing++;
        }
    }
    return missing;
}

static size_t remove_exactly(removing *run) {
    bool going = true;
    for (size_t i = 0; going && i < run->target_count; i++) {
        going = queue(run, id_of(&run->targets[i]));
    }
    if (!going || !flush(run) || run->removed >= run->target_count) {
        return 0;
    }
    size_t missing = run->target_count - (size_t)run->removed;
    lk_say("%zu %s not in the collection %s; for a folder or an archive, use --recursive", missing,
           lk_plural(missing, "id was", "ids were"), run->remote.call.collection);
    return missing;
}

int lk_command_remove(const lk_cli_options *options) {
    removing *run = calloc(1, sizeof *run);
    if (run == NULL) {
        lk_say("out of memory");
        return LK_EXIT_FAILED;
    }
    size_t missing = 0;
    if (read_targets(run, options, &run->failure) &&
        lk_remote_open(&run->remote, options, &run->failure)) {
        missing = options->recursive ? remove_below(run) : remove_exactly(run);
    }
    bool failed = run->failure.code != LK_OK;
    if (!failed || run->removed > 0) {
        lk_say("removed %" PRIu64 " %s", run->removed,
               lk_plural(run->removed, "reference", "references"));
    }
    int exit_status = failed ? lk_give_up(&run->failure) : missing ? LK_EXIT_PARTIAL : LK_EXIT_OK;
    for (size_t i = 0; i < run->target_count; i++) {
        lk_buffer_release(&run->targets[i].id);
    }
    free(run->targets);
    lk_remote_close(&run->remote);
    free(run);
    return exit_status;
}
