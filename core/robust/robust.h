/* The robust hash: its signature, whose bits never change, and how a signature is prepared as a
 * query and located in another. docs/definitions/robust.md defines the terms. */
#ifndef LOOKALIKE_ROBUST_ROBUST_H
#define LOOKALIKE_ROBUST_ROBUST_H

#include "kernels/kernels.h"

/* ---- The signature ---- */

enum {
    /* Every picture is first reduced to a grey square of this side. */
    LK_SQUARE_SIDE = 128,
    LK_LEAST_BOX_SIDE = 16,

    /* The plain code and the key. */
    LK_KEY_WORD = 0,
    /* Two words. */
    LK_FRAME_WORD = 1,
    /* The box, its flatness, and a checksum of the map. */
    LK_BOX_WORD = 3,
    LK_MAP_WORD = 4,
    LK_ROBUST_WORDS = LK_MAP_WORD + LK_MAP_CELLS / 16,

    /* The plain code has this many bits from each half of a code. */
    LK_PLAIN_PAIRS = (64 - LK_KEY_BITS) / 2,
    /* A cell's level is within this of 0. */
    LK_TOP_LEVEL = 7,
};

enum { LK_ACROSS, LK_DOWN };

/* A rectangle of the square. On each axis it runs from `start` up to `end`. */
typedef struct lk_content_box {
    int start[2];
    int end[2];
} lk_content_box;

/* The content box: what is left when plain borders are trimmed. */
lk_content_box lk_square_trim(const uint8_t *square);

void lk_robust_sign(const uint8_t *square, uint64_t *signature);

/* How much of the box is uniform, from 0 to 255: little in a photograph, and much in a drawing, a
 * page or a screenshot. */
static inline uint32_t lk_robust_read_flatness(const uint64_t *signature) {
    return signature[LK_BOX_WORD] >> 24 & 0xff;
}

static inline int lk_robust_read_level(const uint64_t *signature, size_t x, size_t y) {
    return (int)(signature[LK_MAP_WORD + 2 * y + x / 16] >> (60 - x % 16 * 4) & 0xf) -
           LK_LEVEL_BIAS;
}

/* These two accept any bits. */
void lk_robust_read_map(const uint64_t *signature, lk_cell_map *map);
lk_content_box lk_robust_read_box(const uint64_t *signature);

/* ---- Symmetries and windows ---- */

/* The eight symmetries of a square (the dihedral group) are the sums of these. Transposing comes
 * first. */
enum { LK_MIRROR_ACROSS = 1, LK_MIRROR_DOWN = 2, LK_TRANSPOSE = 4, LK_SYMMETRIES = 8 };

typedef struct lk_window {
    lk_span across;
    lk_span down;
} lk_window;

/* The greatest distance. */
enum { LK_UNRELATED = 256 };

/* The default threshold. */
enum { LK_ROBUST_THRESHOLD = 44 };

/* ---- Queries ---- */

enum {
    LK_MOST_HYPOTHESES = 255,
    /* How many keys they allow in all. */
    LK_MOST_QUERY_KEYS = 21800,
    LK_GREATEST_BUDGET = 22,
    /* Ranks up to this are worth a comparison, and so are plain codes this many bits apart. */
    LK_WORST_RANK = 78,
    LK_PLAIN_RADIUS = 8,
    /* So is a pair within both of these, ranked by its plain codes or by the first hypothesis. An
     * overlay can invert any of a key's bits, but leaves most of one code or the other. */
    LK_OVERLAID_RADIUS = 13,
    LK_OVERLAID_RANK = 100,
};

/* A crop hypothesis: a window of the query's map in which a reference's frame may lie, and the code
 * that such a reference would have. */
typedef struct lk_hypothesis {
    lk_weighted_code code;
    lk_direction direction;
    /* Takes such a reference's cells to the query's. */
    lk_affine start;
    /* The rank is `base_rank`, and `rank_step` more for each unit of weight that differs. */
    float base_rank;
    float rank_step;
    /* More than this gives a rank that is past the worst. */
    uint32_t most_weight;
    /* The prefilter ranks a reference only if the costs of the bits that differ in its prefix add
     * up to at most `budget`. The coefficient that is least sure costs 1, the next 2, and
     * so on. */
    uint8_t costs[LK_PREFIX_BITS];
    uint8_t budget;
    uint32_t prefix;
} lk_hypothesis;

typedef struct lk_robust_query {
    const uint64_t *signature;
    /* The first is that nothing was cropped. */
    size_t hypothesis_count;
    lk_hypothesis hypotheses[LK_MOST_HYPOTHESES];
} lk_robust_query;

/* ---- Placement ---- */

/* Where one picture lies in another, by their signatures. Verification starts from this. */

typedef struct lk_placement {
    /* Orients the reference as the query is: first the transposing, then the mirrorings. */
    unsigned symmetry;
    /* `affine` takes the query to the turned reference, or else the other way. On each axis a
     * whole picture runs from 0 to 1. */
    bool from_query;
    lk_affine affine;
} lk_placement;

/* Returns the mean share of detail that differs, on the scale of a distance. With LK_UNRELATED the
 * placement means nothing. */
uint32_t lk_robust_place(const uint64_t *query, const uint64_t *reference, lk_placement *placement);

#endif
