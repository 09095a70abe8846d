#include "listing.h"

#include "message.h"
#include "table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct lk_grouped {
    size_t arrival;
    uint32_t distance;
    uint32_t differences;
    uint32_t grade;
    const char *path;
    char original[];
} lk_grouped;

static bool make_room(lk_listing *listing) {
    if (listing->count == listing->capacity) {
        size_t capacity = 2 * listing->capacity + 64;
        lk_grouped **grown = realloc(listing->duplicates, capacity * sizeof(lk_grouped *));
        if (grown == NULL) {
            return false;
        }
        listing->duplicates = grown;
        listing->capacity = capacity;
    }
    return true;
}

bool lk_listing_add(lk_listing *listing, const lk_finding *finding, lk_status *status) {
    if (finding->verdict != LK_VERDICT_DUPLICATE) {
        return true;
    }
    lk_bytes original = finding->duplicate_of;
    lk_bytes path = finding->file->path;
    lk_grouped *added =
        make_room(listing) ? calloc(1, sizeof *added + original.size + path.size + 2) : NULL;
    if (added == NULL) {
        return lk_fail_memory(status);
    }
    added->arrival = listing->count;
    added->distance = finding->distance;
    added->grade = finding->grade;
    added->differences = finding->differences;
    memcpy(added->original, original.data, original.size);
    added->path = memcpy(added->original + original.size + 1, path.data, path.size);
    listing->duplicates[listing->count++] = added;
    return true;
}

static int compare(const void *left_pointer, const void *right_pointer) {
    const lk_grouped *left = *(lk_grouped *const *)left_pointer;
    const lk_grouped *right = *(lk_grouped *const *)right_pointer;
    int order = strcmp(left->original, right->original);
    return order != 0 ? order : (left->arrival > right->arrival) - (left->arrival < right->arrival);
}

static void print_duplicate(const lk_grouped *duplicate, FILE *file) {
    (void)fputs("  ", file);
    lk_print_name(file, lk_bytes_of(duplicate->path));
    (void)fprintf(file, "  (distance %" PRIu32, duplicate->distance);
    if (duplicate->grade != LK_GRADE_SAME && lk_grade_name(duplicate->grade) != NULL) {
        (void)fprintf(file, ", %s", lk_grade_name(duplicate->grade));
    }
    const char *const *names = lk_field_differences(duplicate->differences).words.names;
    for (uint32_t bit = 0; duplicate->differences != 0 && names[bit] != NULL; bit++) {
        if (duplicate->differences >> bit & 1) {
            (void)fprintf(file, ", %s", names[bit]);
        }
    }
    (void)fputs(")\n", file);
}

void lk_listing_print(lk_listing *listing, FILE *file) {
    if (listing->count > 0) {
        qsort(listing->duplicates, listing->count, sizeof(lk_grouped *), compare);
    }
    for (size_t i = 0; i < listing->count && !ferror(file); i++) {
        const lk_grouped *duplicate = listing->duplicates[i];
        if (i == 0 || strcmp(duplicate->original, listing->duplicates[i - 1]->original) != 0) {
            (void)fputs(i > 0 ? "\n" : "", file);
            lk_print_name(file, lk_bytes_of(duplicate->original));
            (void)fputc('\n', file);
        }
        print_duplicate(duplicate, file);
    }
}

void lk_listing_release(lk_listing *listing) {
    for (size_t i = 0; i < listing->count; i++) {
        free(listing->duplicates[i]);
    }
    free(listing->duplicates);
}
