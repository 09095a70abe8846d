/* Says of each picture whether an earlier one looks like it, with no server.
 *
 *   cc in_process.c $(pkg-config --cflags --libs lookalike) -o in_process
 *   ./in_process *.jpg */
#include <lookalike/engine.h>

#include <stdio.h>
#include <stdlib.h>

/* The caller frees the bytes. NULL if the file cannot be read. */
static uint8_t *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        return NULL;
    }
    long end = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    uint8_t *bytes = end >= 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)end + 1) : NULL;
    *size = bytes != NULL ? fread(bytes, 1, (size_t)end, file) : 0;
    fclose(file);
    return bytes;
}

static bool score(lk_engine *engine, lk_job *job, const char *path) {
    size_t size = 0;
    uint8_t *image = read_file(path, &size);
    if (image == NULL) {
        perror(path);
        return false;
    }
    *lk_job_request(job) = (lk_request){.operation = LK_SCORE,
                                        .score = {.id = lk_bytes_of(path),
                                                  .picture = {LK_PICTURE_IMAGE, {image, size}},
                                                  .remember = true}};
    bool scored = lk_engine_run(engine, job);
    const lk_result *result = lk_job_result(job);
    if (!scored) {
        fprintf(stderr, "%s: %s\n", path, result->status.message);
    } else if (result->score.verdict == LK_VERDICT_DUPLICATE) {
        const lk_match *match = &result->score.matches[0];
        printf("%s: %u bits from %.*s\n", path, match->distance, (int)match->id.size,
               (const char *)match->id.data);
    } else {
        printf("%s: %s\n", path, result->score.verdict == LK_VERDICT_NEW ? "new" : "featureless");
    }
    free(image);
    return scored;
}

int main(int count, char **arguments) {
    lk_status status = {0};
    /* With no folder, its collections are in memory. */
    lk_engine *engine = lk_engine_open(&(lk_engine_options){0}, &status);
    lk_job *job = lk_job_create();
    bool well = engine != NULL && (job != NULL || lk_fail_memory(&status));
    if (!well) {
        fprintf(stderr, "%s\n", status.message);
    }
    for (int i = 1; well && i < count; i++) {
        well = score(engine, job, arguments[i]);
    }
    lk_job_destroy(job);
    lk_engine_close(engine);
    return well ? 0 : 1;
}
