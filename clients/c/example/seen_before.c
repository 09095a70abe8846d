/* Shows image files to a server, and says of each whether it has been seen before.
 *
 *   cc seen_before.c $(pkg-config --cflags --libs lookalike-client) -o seen_before
 *   ./seen_before 127.0.0.1:50051 *.jpg */
#include <lookalike/client.h>

#include <stdio.h>
#include <stdlib.h>

typedef struct run {
    char **paths;
    bool failed;
} run;

static void print_answer(void *context, const lk_score_answer *answer) {
    run *self = context;
    const char *path = self->paths[answer->index];
    if (answer->status.code != LK_OK) {
        printf("%s: error: %s\n", path, answer->status.message);
        self->failed = true;
    } else if (answer->result.verdict == LK_VERDICT_DUPLICATE) {
        const lk_match *match = &answer->result.matches[0];
        printf("%s: %u bits from %.*s\n", path, match->distance, (int)match->id.size,
               (const char *)match->id.data);
    } else {
        printf("%s: %s\n", path, answer->result.verdict == LK_VERDICT_NEW ? "new" : "featureless");
    }
}

/* The caller frees the bytes. NULL if they cannot be read. */
static uint8_t *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (file == NULL) {
        return NULL;
    }
    long end = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    uint8_t *bytes = end >= 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)end + 1) : NULL;
    if (bytes != NULL) {
        *size = fread(bytes, 1, (size_t)end, file);
    }
    fclose(file);
    return bytes;
}

static bool send_file(lk_score_stream *stream, const char *path, lk_status *status) {
    size_t size = 0;
    uint8_t *bytes = read_file(path, &size);
    if (bytes == NULL) {
        return lk_fail(status, LK_NOT_FOUND, "unreadable", "cannot read %s", path);
    }
    lk_score_request request = {
        .id = lk_bytes_of(path), .picture = {LK_PICTURE_IMAGE, {bytes, size}}, .remember = true};
    bool sent = lk_score_stream_send(stream, &request, 1, status);
    free(bytes);
    return sent;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fprintf(stderr, "usage: seen_before ADDRESS FILE...\n");
        return 2;
    }
    lk_status status = {0};
    run self = {.paths = argv + 2};
    lk_client_options options = {.address = argv[1], .timeout_ms = 60000};
    lk_client *client = lk_client_open(&options, &status);
    lk_score_stream *stream =
        client ? lk_client_score_stream(client, NULL, print_answer, &self, &status) : NULL;

    bool going = stream != NULL;
    for (int i = 2; going && i < argc; i++) {
        going = send_file(stream, argv[i], &status);
    }
    going = going && lk_score_stream_wait(stream, 0, &status);
    if (!going) {
        fprintf(stderr, "%s (%s)\n", status.message, status.reason);
    }
    lk_score_stream_close(stream);
    lk_client_close(client);
    return going ? self.failed : 2;
}
