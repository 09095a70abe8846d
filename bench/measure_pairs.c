/* measure_pairs FOLDER PAIRS
 *
 * Registers pairs of pictures in each way that the verifier would, to fit its classifier. A line of
 * PAIRS has the names of two files, with a tab between. Every other second file is first made a
 * sketch, as a stored reference is.
 *
 * For each registration that is left to the classifier, it prints the line's number from 0, the
 * share of the detail that agrees, and the measures. */
#include "support.h"

#include "hash/hash.h"
#include "keypoints/keypoints.h"
#include "verify/internal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_NAME_BYTES = 512, KEPT_PICTURES = 16 };

typedef struct picture {
    char path[2 * MOST_NAME_BYTES];
    lk_buffer sketch;
    lk_subject subject;
    lk_fine_level level;
    uint64_t signature[LK_KEYPOINT_WORDS];
} picture;

static void check(bool done, const lk_status *status) {
    if (!done) {
        bench_die("%s", status->message);
    }
}

static void open_picture(picture *opened, bool as_sketch) {
    const lk_image_limits limits = {0};
    lk_status status = {0};
    lk_bytes file = bench_read_file(opened->path);
    lk_subject_close(&opened->subject);
    check(lk_signature_of_image(&lk_keypoints_algorithm, file, LK_DECODING_DISPLAYED, &limits,
                                opened->signature, NULL, NULL, &status) &&
              lk_subject_of_image(&opened->subject, file, NULL, &limits, &status),
          &status);
    if (as_sketch) {
        opened->sketch.size = 0;
        check(lk_subject_sketch(&opened->subject, &opened->sketch, &status), &status);
        lk_subject_close(&opened->subject);
        lk_subject_of_sketch(&opened->subject,
                             (lk_bytes){opened->sketch.data, opened->sketch.size});
    }
    check(lk_subject_first_frame(&opened->subject, &opened->level, &status), &status);
}

/* Pairs that share a picture come close together. `spared` is never the one to make room. */
static const picture *find_picture(const char *folder, const char *name, const picture *spared) {
    static picture kept[KEPT_PICTURES];
    static size_t opened;
    char path[sizeof kept->path];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    for (const picture *each = kept; each < kept + KEPT_PICTURES; each++) {
        if (strcmp(each->path, path) == 0) {
            return each;
        }
    }
    opened += &kept[opened % KEPT_PICTURES] == spared;
    picture *taken = &kept[opened++ % KEPT_PICTURES];
    memcpy(taken->path, path, sizeof path);
    open_picture(taken, spared != NULL && opened % 2 == 0);
    return taken;
}

static void print_grids(size_t number, const lk_fine_level *levels, lk_transform map) {
    lk_status status = {0};
    lk_attempt tried;
    uint32_t halvings = 0;
    do {
        check(lk_try_grid(levels, map, halvings++, &tried, &status), &status);
        if (tried.assessment.is_measured) {
            printf("%zu %.3f", number, (double)tried.agreement);
            for (size_t i = 0; i < LK_MEASURES; i++) {
                printf(" %d", tried.assessment.measures[i]);
            }
            putchar('\n');
        }
    } while (lk_wants_coarser_grid(&tried, halvings));
}

static void measure_pair(size_t number, const picture *first, const picture *second) {
    const lk_fine_level levels[2] = {first->level, second->level};
    const lk_keypoint_pair keypoints = {{first->signature, second->signature}};
    lk_status status = {0};
    lk_transform maps[3] = {LK_IDENTITY};
    bool found[3] = {true};
    check(lk_place_by_keypoints(levels[0].channels, levels[1].channels, &keypoints, &maps[1],
                                &found[1], &status) &&
              lk_place_by_hash(levels[0].channels, levels[1].channels, &keypoints, &maps[2],
                               &found[2], &status),
          &status);
    for (size_t way = 0; way < 3; way++) {
        for (size_t earlier = 0; earlier < way; earlier++) {
            found[way] &= !found[earlier] || !lk_transforms_agree(&maps[earlier], &maps[way]);
        }
        if (found[way]) {
            print_grids(number, levels, maps[way]);
        }
    }
}

int main(int count, char **arguments) {
    if (count != 3 || freopen(arguments[2], "r", stdin) == NULL) {
        bench_die("usage: measure_pairs FOLDER PAIRS");
    }
    char names[2][MOST_NAME_BYTES];
    for (size_t number = 0; scanf("%511[^\t]\t%511[^\n]\n", names[0], names[1]) == 2; number++) {
        const picture *first = find_picture(arguments[1], names[0], NULL);
        measure_pair(number, first, find_picture(arguments[1], names[1], first));
    }
    return 0;
}
