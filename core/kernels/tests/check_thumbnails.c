/* Checks pHash on thumbnails of real photographs, if the test data is there. */
#include "check.h"
#include "pictures.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static FILE *open_data(const char *folder, const char *name) {
    char path[4096];
    int length = snprintf(path, sizeof path, "%s/thumbnails/%s", folder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "rb") : NULL;
}

static bool compare_hashes(const lk_kernels *kernels, FILE *pictures, FILE *hashes) {
    uint8_t pixels[LK_PICTURE_BYTES];
    char line[64];
    size_t count = 0;
    for (; fread(pixels, sizeof pixels, 1, pictures) == 1; count++) {
        if (fgets(line, sizeof line, hashes) == NULL) {
            return lk_mismatch("thumbnail %zu has no expected hash", count);
        }
        uint64_t expected = strtoull(line, NULL, 16);
        uint64_t found = kernels->phash(pixels);
        if (found != expected) {
            return lk_mismatch("thumbnail %zu: %016" PRIx64 ", expected %016" PRIx64, count, found,
                               expected);
        }
    }
    return (count > 0 && fgets(line, sizeof line, hashes) == NULL) ||
           lk_mismatch("only %zu thumbnails could be read", count);
}

void lk_check_thumbnails(const char *level, const lk_kernels *kernels) {
    const char *name = "phash equals imagehash on real thumbnails";
    const char *folder = getenv("LOOKALIKE_TEST_DATA");
    if (folder == NULL || folder[0] == '\0') {
        folder = LK_DEFAULT_TEST_DATA;
    }
    FILE *pictures = open_data(folder, "references.gray");
    if (pictures == NULL) {
        printf("skipped %-7s %s: none in %s\n", level, name, folder);
        return;
    }
    FILE *hashes = open_data(folder, "references-phash.txt");
    if (hashes == NULL) {
        lk_report(level, name, lk_mismatch("references-phash.txt cannot be opened"));
    } else {
        lk_report(level, name, compare_hashes(kernels, pictures, hashes));
        (void)fclose(hashes);
    }
    (void)fclose(pictures);
}
