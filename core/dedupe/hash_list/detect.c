#include <lookalike/hash_list.h>
#include <lookalike/image.h>

#include "dedupe/hash_list/text.h"

#include <string.h>
#include <sys/stat.h>

/* A tar archive starts with a name, and has a NUL within its first block. */
enum { START_BYTES = 512 };

bool lk_is_hash_list(const char *path) {
    struct stat facts;
    if (strcmp(path, "-") == 0) {
        return true;
    }
    if (stat(path, &facts) != 0) {
        return false;
    }
    if (!S_ISREG(facts.st_mode)) {
        return S_ISFIFO(facts.st_mode);
    }
    FILE *file = fopen(path, "rbe");
    if (file == NULL) {
        return false;
    }
    uint8_t bytes[START_BYTES];
    lk_bytes start = {bytes, fread(bytes, 1, sizeof bytes, file)};
    fclose(file);
    return start.size > 0 && lk_starts_like_text(start) && lk_image_format(start) == NULL;
}
