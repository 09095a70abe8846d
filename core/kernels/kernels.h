/* The hot loops of hashing, search and verification, and the data that they work on.
 *
 * Callers reach them through a dispatch table, which holds the fastest version that this CPU runs.
 * All versions give the same bits. Kernels never allocate, lock or log. */
#ifndef LOOKALIKE_KERNELS_KERNELS_H
#define LOOKALIKE_KERNELS_KERNELS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Kernels are built from small functions and loops of fixed length. Their arrays stay in registers
 * only if all of those are inlined and unrolled. */

#define LK_INLINE static inline __attribute__((always_inline))
#define LK_UNROLL _Pragma("GCC unroll 32")

/* Population count. Without the instruction, the compiler's built-in would be a library call. */
static inline uint32_t lk_count_ones(uint64_t word) {
#if defined(__POPCNT__) || defined(__aarch64__)
    return (uint32_t)__builtin_popcountll(word);
#else
    word -= word >> 1 & 0x5555555555555555;
    word = (word & 0x3333333333333333) + (word >> 2 & 0x3333333333333333);
    word = (word + (word >> 4)) & 0x0f0f0f0f0f0f0f0f;
    return (uint32_t)(word * 0x0101010101010101 >> 56);
#endif
}

/* ---- The robust hash's join, which robust/directions.c describes ---- */

enum {
    LK_DIRECTION_CLASSES = 4,
    LK_CLASS_SIZE = 16,
    LK_DIRECTION_HALF = LK_DIRECTION_CLASSES * LK_CLASS_SIZE / 2,
    LK_CODE_MATRICES = 2,
    /* Of the number of a vector of those matrices, and its sign. */
    LK_CODEWORD_TAG_BITS = 6,
    /* Where a codeword has the tag of the class with both frequencies odd. */
    LK_CODEWORD_ODD_BITS = 63 << 11,
    LK_CODEBOOK_CODES = 8,
    LK_MOST_CODEBOOKS = 32,
    LK_LINE_WORDS = 16,
};

/* A window's lowest coefficients, as a vector whose length is under 128. Each half has eight whose
 * frequencies are both even, eight with both odd, and sixteen with one odd: across in the first
 * half, and down in the second. Transposing a picture exchanges the halves. */
typedef struct lk_direction {
    int8_t halves[2][LK_DIRECTION_HALF];
} lk_direction;

/* Plus or minus 1 << LK_CODEWORD_TAG_BITS for each code, and then the same again. */
typedef struct lk_code_signs {
    _Alignas(32) int16_t twice[2][LK_CODEBOOK_CODES];
} lk_code_signs;

typedef struct lk_codebook {
    lk_code_signs signs[LK_DIRECTION_CLASSES][LK_CODE_MATRICES][LK_CLASS_SIZE];
} lk_codebook;

/* ---- pHash ---- */

/* The side of a thumbnail, the side that pHash resizes to, and the fraction bits of a weight. */
enum { LK_SIDE = 64, LK_SMALL_SIDE = 32, LK_WEIGHT_BITS = 22 };

/* A coefficient this near the median gives a 0 bit, since rounding noise would decide it. */
#define LK_MEDIAN_MARGIN 1e-6

/* Rounds and clamps a sum of weighted pixels, which is negative if its top bit is set. */
static inline uint8_t lk_pixel_of_sum(uint32_t sum) {
    sum += 1U << (LK_WEIGHT_BITS - 1);
    uint32_t pixel = sum > INT32_MAX ? 0 : sum >> LK_WEIGHT_BITS;
    return (uint8_t)(pixel > 255 ? 255 : pixel);
}

/* ---- Rows ---- */

/* These kernels downscale a picture one row at a time. */

enum {
    /* Work along a row is serial, so it is done on a band of this many rows, one to a lane. A band
     * is aligned to 32 bytes, and the length of its rows is a multiple of this too. */
    LK_BAND_ROWS = 8,

    /* The largest picture whose sums fit in 31 bits. */
    LK_MAX_AVERAGED_PIXELS = 1 << 23,
    LK_MAX_AVERAGED_SIDE = 128,

    LK_FILTERED_ROWS = 4,
    LK_TAP_BLOCK = 16,
    LK_LOW_WEIGHT_BITS = 11,

    LK_PDQ_TERMS = 16,
    LK_PDQ_WORDS = 4,
};

static inline size_t lk_round_up(size_t count, size_t unit) {
    return (count + unit - 1) / unit * unit;
}

/* How a band of sums is averaged along its rows. */
typedef struct lk_averaging {
    size_t width;
    /* The length of the band's rows: more than `width`. */
    size_t stride;
    /* The outputs of a row: a power of two from LK_BAND_ROWS to LK_MAX_AVERAGED_SIDE. */
    size_t side;
    /* The width times the weight that each sum holds; at most LK_MAX_AVERAGED_PIXELS. */
    uint32_t area;
} lk_averaging;

/* Weights of 22 bits in two parts, since vectors multiply 16-bit numbers fastest. */
typedef struct lk_tap_block {
    _Alignas(32) int16_t low[LK_TAP_BLOCK];
    int16_t high[LK_TAP_BLOCK];
} lk_tap_block;

/* The inputs that one output of a resize weighs: from `first` up to `end`. */
typedef struct lk_filter_span {
    uint32_t first;
    uint32_t end;
} lk_filter_span;

/* A resize along one axis. The weights of output o begin at taps[o * blocks], and the rest of their
 * last block is 0. */
typedef struct lk_filter {
    size_t outputs;
    size_t blocks;
    lk_filter_span *spans;
    lk_tap_block *taps;
} lk_filter;

/* The inputs of one output of a Lanczos resize, in any one unit of length. */
typedef struct lk_lanczos_window {
    /* From the output's centre to the middle of the first input, and from there to the next. */
    int64_t offset;
    int64_t step;
    /* From the centre to the end of the filter's third lobe. */
    int64_t reach;
    size_t count;
} lk_lanczos_window;

static inline int32_t lk_filter_weight(const lk_filter *filter, size_t output, size_t tap) {
    const lk_tap_block *block = &filter->taps[output * filter->blocks + tap / LK_TAP_BLOCK];
    return block->high[tap % LK_TAP_BLOCK] * (1 << LK_LOW_WEIGHT_BITS) +
           block->low[tap % LK_TAP_BLOCK];
}

/* A running mean along the rows of a band. Step t adds input t, subtracts input t - window, and
 * divides by divisors[t] to give output t - lead. */
typedef struct lk_box {
    size_t window;
    size_t lead;
    /* The outputs of a row: a multiple of LK_BAND_ROWS. */
    size_t outputs;
    /* The steps, and the length of the band's rows: at least outputs + lead. */
    size_t stride;
    const float *divisors;
    /* Room for window + stride columns of a band, aligned as a band is. */
    float *scratch;
} lk_box;

/* ---- Hamming search ---- */

/* A bit-sliced block holds one code of each of 512 references, transposed into bit planes, so that
 * one instruction works on many references. A code is `code_words` 64-bit words: 1 or 4. */

enum {
    LK_LANES = 512,
    LK_PLANE_WORDS = LK_LANES / 64,
    LK_MAX_CODE_WORDS = 4,
    /* Enough for a distance of 256. */
    LK_DISTANCE_PLANES = 9,
};

/* One bit of each lane: lane i is bit i % 64 of word i / 64. */
typedef struct lk_plane {
    _Alignas(64) uint64_t words[LK_PLANE_WORDS];
} lk_plane;

/* For each lane, its distance plus `excess`, in `places` planes, least significant first. */
typedef struct lk_distances {
    lk_plane planes[LK_DISTANCE_PLANES];
    uint32_t places;
    uint32_t excess;
} lk_distances;

static inline uint32_t lk_lane_distance(const lk_distances *distances, size_t lane) {
    uint32_t number = 0;
    for (size_t place = distances->places; place-- > 0;) {
        number = 2 * number + (distances->planes[place].words[lane / 64] >> lane % 64 & 1);
    }
    return number - distances->excess;
}

/* take_nearest selects among this many blocks at once, and at most this many lanes are wanted. */
enum { LK_MAX_SELECTED_BLOCKS = 8, LK_MAX_WANTED_LANES = 16 };

/* The lanes that take_nearest selected in each block. */
typedef struct lk_selection {
    lk_plane nearer[LK_MAX_SELECTED_BLOCKS];
    lk_plane tied[LK_MAX_SELECTED_BLOCKS];
} lk_selection;

/* The most queries that share one prefilter pass over robust codes. */
enum { LK_PREFILTER_GROUP = 3 };

/* A block of robust codes, which are not bit-sliced. The prefilter rejects most codes by their
 * first word, so the first words are stored together. */
typedef struct lk_columns {
    _Alignas(64) uint64_t first[LK_LANES];
    uint64_t rest[LK_LANES][LK_MAX_CODE_WORDS - 1];
} lk_columns;

/* A query code, prepared for scanning bit-sliced blocks. Only the kernels look inside. */
typedef struct lk_probe {
    /* In bytes from the start of a block: the planes where the query has its rarer bit value, then
     * the blank plane, up to half the width of a code. */
    uint16_t plane_offsets[LK_MAX_CODE_WORDS * 32];
    /* A bit for each of those planes, except the blank one. */
    uint64_t rare[LK_MAX_CODE_WORDS];
    uint32_t code_words;
    uint32_t rare_count;
    bool ones_are_rare;
} lk_probe;

enum { LK_MAX_SLICED_PREFILTERS = 64 };

/* One probe or a pair, and a distance bound, prepared to test whether a block has any match. The
 * planes that a pair has in common are added only once. Only the kernels look inside. */
typedef struct lk_sliced_prefilter {
    const lk_probe *first;
    uint32_t limit;
    bool is_pair;
    /* All ones if zeros are rare. */
    uint64_t invert;
    /* Three lists, each a quarter of the width of a code: the common planes, the first probe's
     * others, and the second's. */
    uint16_t plane_offsets[3 * LK_MAX_CODE_WORDS * 16];
} lk_sliced_prefilter;

/* How many planes a bit-sliced block takes. */
size_t lk_sliced_planes(size_t code_words);

/* Fills a bit-sliced block from `count` <= LK_LANES consecutive codes. The lanes past `count` hold
 * the code 0.
 */
void lk_sliced_pack(lk_plane *block, size_t code_words, const uint64_t *codes, size_t count);

/* The reverse of lk_sliced_pack, for all LK_LANES lanes. */
void lk_sliced_unpack(const lk_plane *block, size_t code_words, uint64_t *codes);

/* Reads the code of one lane. */
void lk_sliced_read(const lk_plane *block, size_t code_words, size_t lane, uint64_t *code);

void lk_probe_init(lk_probe *probe, const uint64_t *code, size_t code_words);

/* Whether two probes of one width have enough planes in common to share a prefilter. Of two pHashes
 * that is so more often than not. */
bool lk_probes_can_pair(const lk_probe *first, const lk_probe *second);

/* `second` is NULL, or can pair with `first`. A bound must be set before it is used. */
void lk_sliced_prefilter_init(lk_sliced_prefilter *prefilter, const lk_probe *first,
                              const lk_probe *second);

/* `bound` is at most the width of a code. */
void lk_sliced_prefilter_set_bound(lk_sliced_prefilter *prefilter, uint32_t bound);

/* ---- The robust hash ---- */

/* docs/definitions/robust.md defines the terms. */

enum {
    LK_MAP_SIDE = 32,
    LK_MAP_CELLS = LK_MAP_SIDE * LK_MAP_SIDE,
    LK_MAP_MARGIN = 2,
    LK_PADDED_SIDE = LK_MAP_SIDE + 2 * LK_MAP_MARGIN,
    /* A signature's first word holds the key in this many low bits, and the plain code above. */
    LK_KEY_BITS = 20,
    /* A cell's level is stored plus this. */
    LK_LEVEL_BIAS = 8,
    /* The side of the tiles in which maps are compared, and how many there are. */
    LK_MAP_TILE = 4,
    LK_MAP_TILES = LK_MAP_CELLS / (LK_MAP_TILE * LK_MAP_TILE),
    LK_FREQUENCIES = 12,
    LK_COEFFICIENT_PAIRS = 64,
    /* A frame code's prefix is this many bits from the start of each half. */
    LK_KEY_PAIRS = 11,
    LK_PREFIX_BITS = 2 * LK_KEY_PAIRS,
};

typedef struct lk_cell_map {
    _Alignas(32) float cells[LK_MAP_SIDE][LK_MAP_SIDE];
} lk_cell_map;

/* A map with its edge cells repeated outwards. */
typedef struct lk_padded_map {
    float cells[LK_PADDED_SIDE][LK_PADDED_SIDE];
} lk_padded_map;

/* Each row of a map, after as many zeros, and then a last row of zeros. */
typedef struct lk_spaced_map {
    _Alignas(32) float rows[LK_MAP_SIDE + 1][2][LK_MAP_SIDE];
} lk_spaced_map;

/* A window's extent on one axis, in shares of the map's side. It may reach outside the map. */
typedef struct lk_span {
    float centre;
    float size;
} lk_span;

typedef struct lk_sine_basis {
    _Alignas(32) float values[LK_FREQUENCIES][LK_MAP_SIDE];
    /* The cells that lie in the span. */
    size_t first;
    size_t end;
} lk_sine_basis;

typedef struct lk_coefficients {
    float halves[2][LK_COEFFICIENT_PAIRS];
} lk_coefficients;

/* How far the magnitude of each pair of the prefix can be trusted: its frequency to the power of
 * -0.6, since a window that is a little out of place changes the higher ones more. */
static const float LK_PREFIX_TRUST[16] = {1,     0.81F, 0.75F, 0.69F, 0.66F, 0.62F,
                                          0.61F, 0.59F, 0.56F, 0.55F, 0.54F};

/* The moving map, warped onto the cells of the fixed one. */
typedef struct lk_overlay {
    lk_cell_map samples;
    /* 1 where the two overlap, and 0 elsewhere. */
    lk_cell_map inside;
} lk_overlay;

/* The products of two maps' mean gradient, across and down, and their difference. */
enum {
    LK_ACROSS_ACROSS,
    LK_ACROSS_DOWN,
    LK_DOWN_DOWN,
    LK_ACROSS_ERROR,
    LK_DOWN_ERROR,
    LK_GRADIENT_PRODUCTS
};

/* Sums down each column, over the overlap less the map's outermost cells. */
typedef struct lk_gradient_sums {
    /* Each product, with a Cauchy weight, times y^0, y^1 and y^2 from the centre. */
    float sums[LK_GRADIENT_PRODUCTS][3][LK_MAP_SIDE];
    /* The squares of the difference, and of the two maps. */
    float errors[LK_MAP_SIDE];
    float energies[LK_MAP_SIDE];
} lk_gradient_sums;

/* For each tile, row by row: the cells that overlap, and the squares of the two maps' detail and of
 * its difference there. */
typedef struct lk_detail_sums {
    float cells[LK_MAP_TILES];
    float energies[LK_MAP_TILES];
    float errors[LK_MAP_TILES];
} lk_detail_sums;

/* Takes (x, y) to (x[0] x + x[1] y + x[2], y[0] x + y[1] y + y[2]), in cells from the centre. */
typedef struct lk_affine {
    float x[3];
    float y[3];
} lk_affine;

/* 128 bits, each of which counts once for being in `strong` and again for being in `stronger`. */
typedef struct lk_weighted_code {
    uint64_t bits[2];
    uint64_t strong[2];
    uint64_t stronger[2];
} lk_weighted_code;

/* The prefilter on a signature's first word. A word passes either of two tests. */
typedef struct lk_word_prefilter {
    /* A bitmap with a bit for each key. A word passes if the bit of its key is set. */
    const uint64_t *keys;
    /* It also passes if its plain code is at most `radius` bits from that of one of these words. */
    uint64_t words[LK_PREFILTER_GROUP];
    size_t count;
    uint32_t radius;
} lk_word_prefilter;

/* Added to the number of a lane that passed the test on its plain code. */
enum { LK_PLAIN_CODE_NEAR = 0x8000 };

/* ---- The robust hash's approximate search ---- */

/* A posting is a pair of 32-bit words in a hash table. Its second word is a filter: some bits of
 * the reference's code, which are tested before the reference is read. */

enum { LK_LINE_VALUES = 16, LK_PROJECTED_LINES = 12, LK_CODE_BITS = 128, LK_FRONT_BITS = 64 };

/* Signed numbers, whose sums and products wrap. */
typedef uint16_t lk_line __attribute__((vector_size(2 * LK_LINE_VALUES), aligned(32)));

/* One factor for each line of a product. Each is in both halves of its word, so that a plain load
 * spreads it over a vector. */
typedef struct lk_factors {
    uint32_t doubled[LK_PROJECTED_LINES];
} lk_factors;

/* A filter passes if its bits that differ from these weigh at most `most_weight`. A bit counts once
 * for being in `strong`, and again for being in `stronger`. */
typedef struct lk_filter_test {
    uint32_t bits;
    uint32_t strong;
    uint32_t stronger;
    uint32_t most_weight;
} lk_filter_test;

static inline bool lk_filter_passes(const lk_filter_test *test, uint32_t filter) {
    uint32_t differing = filter ^ test->bits;
    return lk_count_ones((uint64_t)(differing & test->stronger) << 32 |
                         (differing & test->strong)) <= test->most_weight;
}

enum { LK_MAX_RUN_POSTINGS = 16, LK_RUNS_AHEAD = 24 };

/* From 1 to LK_MAX_RUN_POSTINGS consecutive postings, and the test for their filters. */
typedef struct lk_posting_run {
    const uint32_t *pairs;
    lk_filter_test test;
    uint16_t count;
    /* For the caller; kernels do not use it. */
    uint16_t number;
    /* The result: a bit for each posting that passes. */
    uint32_t passing;
} lk_posting_run;

static inline void lk_posting_run_prefetch(const lk_posting_run *run) {
    __builtin_prefetch(run->pairs);
    __builtin_prefetch(run->pairs + run->count);
    __builtin_prefetch(run->pairs + 2 * (size_t)run->count - 1);
}

/* A DCT coefficient is `strong` or `stronger` if its magnitude exceeds this share of the mean
 * magnitude. In units of 1/256. */
enum { LK_STRONG_SHARE = 115, LK_STRONGER_SHARE = 307 };

/* list_least clamps magnitudes to this, so that with an index in its low bits one is still less
 * than a mask. */
enum { LK_GREATEST_SIZE = 8176 };

static inline int16_t lk_size_level(uint32_t total, uint32_t share) {
    uint32_t level = total * share / (256 * LK_CODE_BITS);
    return (int16_t)(level < INT16_MAX ? level : INT16_MAX);
}

/* ---- Verification ---- */

/* docs/definitions/verification.md defines the terms. */

enum { LK_TAP_BITS = 14 };

/* A resampling filter along one axis. Output i is the weighted sum of `tap_count` inputs from
 * `starts[i]` on. Its weights add up to 2^LK_TAP_BITS. */
typedef struct lk_taps {
    size_t output_count;
    size_t tap_count;
    const uint32_t *starts;
    const int16_t *weights;
} lk_taps;

typedef struct lk_cell_difference {
    /* The sum of the squares of the differences, each less 1 for rounding. */
    uint32_t energy;
    uint32_t peak;
    /* The sum of the first's cells less that of the second's. */
    int32_t bias;
} lk_cell_difference;

enum { LK_TILE_SIDE = 8, LK_STRIP_TILES = 32 };

/* How two channels differ in a tile of 8 x 8 pixels. */
typedef struct lk_tile {
    /* The greatest difference, after a blur of 3 x 3. */
    uint8_t peak;
    /* From the darkest pixel in either to the lightest. */
    uint8_t range;
    /* The first's pixels less the second's. */
    int16_t sum;
} lk_tile;

/* Sums over a tile of two blurred lumas, a and b, and of l, the Laplacian of a + b. */
enum {
    LK_SUM_A,
    LK_SUM_B,
    LK_SUM_L,
    LK_SUM_AA,
    LK_SUM_BB,
    LK_SUM_LL,
    LK_SUM_AB,
    /* Of (a - b) l. */
    LK_SUM_DL,
    LK_MOMENTS,
};

typedef struct lk_moments {
    int32_t sums[LK_MOMENTS];
} lk_moments;

/* The outermost pixels only serve as neighbours. */
enum { LK_MOMENTS_MARGIN = 2 };

/* Two thumbnails are halved and blurred, in quarters of a level. The difference of the two is then
 * modelled by these terms of their mean, which are 0 in the outermost cells. */
enum {
    LK_FLOW_SIDE = 32,
    LK_FLOW_CELLS = LK_FLOW_SIDE * LK_FLOW_SIDE,
    LK_FLOW_INNER_CELLS = (LK_FLOW_SIDE - 2) * (LK_FLOW_SIDE - 2),
};
enum {
    /* A constant, the mean less mid-grey, and its square. */
    LK_FLOW_OFFSET,
    LK_FLOW_GAIN,
    LK_FLOW_GAMMA,
    /* The slopes, and those times the place, which is -1 and 1 at the picture's sides. */
    LK_FLOW_ACROSS,
    LK_FLOW_DOWN,
    LK_FLOW_WIDEN,
    LK_FLOW_HEIGHTEN,
    /* The Laplacian. */
    LK_FLOW_BLUR,
    LK_FLOW_TERMS,
};

typedef struct lk_flow_terms {
    /* The difference comes after the terms. */
    _Alignas(32) int16_t cells[LK_FLOW_TERMS + 1][LK_FLOW_CELLS];
    int32_t products[LK_FLOW_TERMS + 1][LK_FLOW_TERMS + 1];
    /* How many inner cells have a negligible gradient. */
    uint32_t flat_count;
} lk_flow_terms;

/* ---- Keypoints ---- */

/* docs/definitions/keypoints.md defines the terms. */

enum {
    /* A level's samples are grey with this many fractional bits. */
    LK_LEVEL_BITS = 7,
    /* Its rows are filled to a multiple of this, and as many samples on each side may be read. */
    LK_LEVEL_BLOCK = 16,
    LK_BLUR_REACH = 3,
    LK_PEAK_MARGIN = 32,
    LK_MAX_FEATURES = 512,
    LK_RINGS = 8,
    LK_SPOKES = 16,
    LK_HARMONICS = LK_SPOKES / 2,
};

/* One level of a Gaussian scale space. */
typedef struct lk_scale_level {
    uint16_t *samples;
    uint32_t width;
    uint32_t height;
    uint32_t stride;
} lk_scale_level;

/* A symmetric filter, from its centre outwards. Its 7 weights add up to 2^16. */
typedef struct lk_blur {
    uint16_t weights[LK_BLUR_REACH + 1];
} lk_blur;

/* Three consecutive rows of three consecutive levels. */
typedef struct lk_response_rows {
    const float *rows[3][3];
} lk_response_rows;

/* The circular harmonics of the patch round a keypoint: for each order, on each ring. */
typedef struct lk_harmonics {
    _Alignas(32) float real[LK_HARMONICS][LK_RINGS];
    float imaginary[LK_HARMONICS][LK_RINGS];
} lk_harmonics;

/* A feature on its canvas, in pixels. */
typedef struct lk_pose {
    float x;
    float y;
    /* The blob's standard deviation, and its direction as a vector of that length. */
    float size;
    float across;
    float down;
} lk_pose;

/* The same of many features, with room to read a block past the last. */
typedef struct lk_pose_columns {
    float x[LK_MAX_FEATURES + LK_PEAK_MARGIN];
    float y[LK_MAX_FEATURES + LK_PEAK_MARGIN];
    float size[LK_MAX_FEATURES + LK_PEAK_MARGIN];
    float across[LK_MAX_FEATURES + LK_PEAK_MARGIN];
    float down[LK_MAX_FEATURES + LK_PEAK_MARGIN];
} lk_pose_columns;

/* ---- The dispatch table ---- */

typedef struct lk_kernels {
    /* The pHash of 64 x 64 grey pixels, at any alignment. */
    uint64_t (*phash)(const uint8_t *pixels);

    /* How much detail 64 x 64 grey pixels have, 0 to 100. */
    uint32_t (*quality)(const uint8_t *pixels);

    /* Pillow's grey of `count` pixels of red, green and blue. */
    void (*grey_row)(const uint8_t *pixels, size_t count, uint8_t *grey);

    /* The same where each pixel has a fourth byte, which is ignored. */
    void (*grey_padded_row)(const uint8_t *pixels, size_t count, uint8_t *grey);

    /* Adds `weight` times each pixel to its sum, modulo 2^32. */
    void (*add_row)(const uint8_t *pixels, size_t count, uint32_t weight, uint32_t *sums);

    /* Writes a row of rounded means by area for each row of a band. `scratch` is a second band. */
    void (*average_band)(const uint32_t *band, const lk_averaging *averaging, uint32_t *scratch,
                         uint8_t *means);

    /* Fills the blocks of the mirrored output, and then of the output itself, with weights that add
     * up to 2^LK_WEIGHT_BITS. `scratch` has room for the taps of those blocks and of two more. */
    void (*lanczos_taps)(lk_lanczos_window window, double *scratch, lk_tap_block *taps,
                         lk_tap_block *mirrored);

    /* Resizes LK_FILTERED_ROWS rows and transposes them: output o of row y goes to
     * columns[o * column_stride + y]. It reads less than LK_TAP_BLOCK past the end of a span.
     * Meanwhile it may prefetch from `upcoming` on, which need not be valid memory. */
    void (*filter_rows)(const uint8_t *rows, size_t row_stride, const lk_filter *filter,
                        uint8_t *columns, size_t column_stride, const uint8_t *upcoming);

    /* PDQ's luma of `count` pixels of 1 or 3 channels. */
    void (*luma_row)(const uint8_t *pixels, size_t count, size_t channels, float *luma);

    /* Replaces the start of each row of a band by the box's outputs. */
    void (*smooth_band)(float *band, const lk_box *box);

    /* Writes the box's outputs at 64 `places`, for each row of a band. */
    void (*sample_band)(const float *band, const lk_box *box, const uint32_t *places,
                        float *samples);

    /* One step of running means down `count` columns, a multiple of LK_BAND_ROWS: adds `entering`
     * to the sums, subtracts `leaving`, and then keeps `entering` in its place. */
    void (*slide_row)(const float *entering, size_t count, float divisor, float *leaving,
                      float *sums, float *means);

    /* The PDQ hash of 64 x 64 samples, the first digits first. */
    void (*pdq)(const float *samples, uint64_t *hash);

    /* The quality of 64 x 64 samples. */
    uint32_t (*pdq_quality)(const float *samples);

    /* A matrix product, each sum in rising order. `rows` is a multiple of 4, `columns` of 16. */
    void (*multiply)(const float *left, size_t left_stride, size_t rows, size_t depth,
                     const float *right, size_t columns, float *product);

    /* For each cell, the weighted mean of d / (|d| + softness) over its differences d from those
     * around it. */
    void (*contrast)(const lk_cell_map *means, float softness, lk_cell_map *contrasts);

    /* Basis function i is sin(pi (i + 1) t), where t runs from 0 to 1 over the span. It fades out
     * at the ends, so that little changes when a window shifts. */
    void (*sine_basis)(lk_span span, lk_sine_basis *basis);

    /* Transposes a multiple of 4 rows, of a map's width, into rows that lie `stride` apart. */
    void (*transpose_cells)(const float *from, size_t rows, float *to, size_t stride);

    /* Moves each row along itself, by `slope` cells for each that it lies from the middle. The
     * slope is within 2 of 0. */
    void (*shear_rows)(const lk_spaced_map *from, float slope, lk_cell_map *to);

    /* Marks the coefficients that are positive, and those whose magnitude is over 0.45 and 1.2
     * times the mean. Ranks the LK_PREFIX_BITS of the prefix by trusted magnitude, from 1 for the
     * least. */
    void (*weigh_window)(const lk_coefficients *coefficients, lk_weighted_code *code,
                         uint8_t *costs);

    /* Reads a map's words. Each of `across` and `down` is 0, or LK_MAP_SIDE - 1 to mirror it. */
    void (*unpack_map)(const uint64_t *words, size_t across, size_t down, lk_cell_map *map);

    /* `across` and `down` are the weights of each neighbour on that axis. */
    void (*blur_and_pad)(const lk_cell_map *map, float across, float down, lk_padded_map *padded);

    void (*sum_gradients)(const lk_cell_map *fixed, const lk_overlay *overlay,
                          lk_gradient_sums *found);
    void (*compare_detail)(const lk_cell_map *fixed, const lk_overlay *overlay,
                           lk_detail_sums *found);

    /* Bit i is set if the i-th of 64 values is above `level`. */
    uint64_t (*mark_above)(const float *values, float level);

    /* Samples the map where `affine` takes each cell. */
    void (*warp)(const lk_padded_map *map, const lk_affine *affine, lk_overlay *overlay);

    /* Lists the lanes, from `from` up to `end`, whose first words pass the prefilter, and returns
     * how many. Meanwhile it prefetches the block `next`. */
    size_t (*prefilter_columns)(const lk_columns *block, const lk_columns *next, size_t from,
                                size_t end, const lk_word_prefilter *prefilter, uint16_t *lanes);

    /* The weighted Hamming distance from the code to these two words. */
    uint32_t (*weigh_differences)(const lk_weighted_code *code, const uint64_t *bits);

    /* Bit i is set if that distance to the i-th of eight codes is at most `most_weight`. */
    uint32_t (*mark_near_codes)(const lk_weighted_code *code, const uint64_t (*others)[2],
                                uint32_t most_weight);

    /* Line i of the product is the sum, over `depth` lines, of each times its i-th factor. */
    void (*project)(const lk_factors *factors, const lk_line *lines, size_t depth,
                    lk_line *product);

    /* Marks which of LK_CODE_BITS DCT coefficients are positive, strong and stronger, and replaces
     * each by its magnitude. That of a negative one is 1 too small. */
    void (*weigh_coefficients)(int16_t *coefficients, lk_weighted_code *code);

    /* Lists the indices of the `count` smallest of LK_FRONT_BITS magnitudes, smallest first,
     * skipping those whose mask is all ones. Magnitudes are compared in steps of 8, and all from
     * 8,176 up are equal. */
    void (*list_least)(const int16_t *first_half, const int16_t *second_half, const uint16_t *masks,
                       size_t count, uint8_t *places);

    /* The index of the first of `count` postings whose filter passes the test, or `count`. `count`
     * is under 2^31. */
    size_t (*find_passing)(const uint32_t *pairs, size_t count, const lk_filter_test *test);

    /* Sets the `passing` of many short runs that are scattered in memory. */
    void (*mark_passing)(lk_posting_run *runs, size_t count);

    /* Lists up to `wanted` codewords that are near the direction or its transpose, and returns how
     * many. Each is twice a number that no mirroring changes, and one more for the transpose. */
    size_t (*nearest_codewords)(const lk_direction *direction, const lk_codebook *books,
                                size_t book_count, size_t wanted, uint32_t *codewords);

    /* The greatest inner product of the two over the four mirrorings. */
    int32_t (*directions_product)(const lk_direction *left, const lk_direction *right,
                                  bool transposed);

    /* A bit for each of LK_LINE_WORDS words whose exclusive or with `pattern` is at least `least`,
     * and less than `end`, which is greater. */
    uint32_t (*mark_within)(const uint32_t *words, uint32_t pattern, uint32_t least, uint32_t end);

    /* Finds the first of `count` bit-sliced blocks, `stride` planes apart, that has a lane at most
     * `bound` bits from the probe. Returns its number, with those lanes in `within` and the
     * distance of every lane in `distances`; or returns `count`. `bound` is at most the width of a
     * code. */
    size_t (*scan_sliced)(const lk_plane *blocks, size_t stride, size_t count,
                          const lk_probe *probe, uint32_t bound, lk_plane *within,
                          lk_distances *distances);

    /* The distance of every lane of a bit-sliced block. */
    void (*measure_sliced)(const lk_plane *block, const lk_probe *probe, lk_distances *distances);

    /* Tries 1 to LK_MAX_SLICED_PREFILTERS prefilters of one code width on a bit-sliced block. Bit i
     * of the result says whether any lane is within the bound of a probe of prefilter i. Meanwhile
     * it prefetches the block `later`. */
    uint64_t (*prefilter_sliced)(const lk_plane *block, const lk_plane *later,
                                 const lk_sliced_prefilter *prefilters, size_t count);

    /* Returns the least distance that `wanted` of the remaining lanes of `count` blocks are within,
     * where lanes that are equal modulo 64 count as one; if none does, the greatest that the planes
     * hold. Moves the lanes that are nearer, and those that are tied with it, out of `remaining`.
     * The distances are all from one probe. */
    uint32_t (*take_nearest)(const lk_distances *distances, size_t count, uint32_t wanted,
                             lk_plane *remaining, lk_selection *selection);

    /* Finds the first of `count` consecutive codes that is at most `bound` bits from `code`.
     * Returns its number and sets `distance`; or returns `count`. */
    size_t (*scan_rows)(const uint64_t *rows, size_t count, const uint64_t *code, size_t code_words,
                        uint32_t bound, uint32_t *distance);

    /* JPEG's luma and two chromas of `count` pixels of red, green and blue. */
    void (*split_colours)(const uint8_t *pixels, size_t count, uint8_t *luma, uint8_t *blue,
                          uint8_t *red);

    /* The means of 2 x 2 pixels of two rows of `count`. An odd last column counts twice. */
    void (*halve_rows)(const uint8_t *upper, const uint8_t *lower, size_t count, uint8_t *half);

    /* Resamples rows of `width` pixels down the picture. */
    void (*blend_rows)(const uint8_t *pixels, size_t width, const lk_taps *taps, uint8_t *blends);

    /* Samples row `y` of a warped picture bilinearly. `map` is a homography, row by row, that takes
     * its pixels to these, which are at least 2 x 2. Points are clamped to them. */
    void (*warp_row)(const uint8_t *pixels, uint32_t width, uint32_t height, const float *map,
                     uint32_t y, uint32_t count, uint8_t *row);

    void (*transpose_pixels)(const uint8_t *pixels, size_t width, size_t height, uint8_t *turned);

    /* `count` is a multiple of 32, and at most 4,096. */
    lk_cell_difference (*compare_cells)(const uint8_t *first, const uint8_t *second, size_t count);

    /* Fills a tile for each 8 x 8 pixels, row by row. Edge pixels are repeated to fill the last. */
    void (*compare_tiles)(const uint8_t *first, const uint8_t *second, size_t width, size_t height,
                          lk_tile *tiles);

    /* Fills the moments of a row of `count` tiles of `side`, which is 4 or 8. `first` and `second`
     * point to its top left pixel, and have LK_MOMENTS_MARGIN more on every side. */
    void (*measure_tiles)(const uint8_t *first, const uint8_t *second, size_t stride, size_t side,
                          size_t count, lk_moments *moments);

    /* Builds the first-order (Lucas-Kanade) model of how two thumbnails differ: its terms, and
     * their products for the normal equations. */
    void (*expand_flow)(const uint8_t *first, const uint8_t *second, lk_flow_terms *terms);

    /* The largest absolute residual: the difference, minus each term times its factor. */
    float (*flow_residual)(const lk_flow_terms *terms, const float *factors);

    /* Blurs a level into another of its shape, repeating its edges. `scratch` is one more row. */
    void (*blur_level)(const lk_scale_level *level, const lk_blur *blur, uint16_t *scratch,
                       uint16_t *blurred);

    /* `gain` times the blob response, along a row that is not the first or last. Those of its first
     * and last columns, and any beyond, mean nothing. */
    void (*respond_row)(const lk_scale_level *level, size_t y, float gain, float *responses);

    /* Lists the columns, from `from` up to `end`, where the middle row's response is above `least`
     * and its 26 neighbours, and returns how many. Ties go to the first. It reads the rows, and may
     * write the list, up to LK_PEAK_MARGIN past `end`. */
    size_t (*list_peaks)(const lk_response_rows *responses, size_t from, size_t end, float least,
                         uint16_t *columns);

    /* Samples the rings round a place, the outermost at `radius`, and transforms each. */
    void (*ring_harmonics)(const lk_scale_level *level, float x, float y, float radius,
                           lk_harmonics *harmonics);

    /* Lists the poses, from `from` up to `end`, that lie within `reach` of one, and whose direction
     * is within half their mean size of its. Returns how many. */
    size_t (*list_near_poses)(const lk_pose_columns *poses, size_t from, size_t end,
                              const lk_pose *sought, float reach, uint16_t *listed);
} lk_kernels;

/* The pHash of 32 x 32 grey pixels. It runs once for a whole image file, so it has only a plain
 * version. */
uint64_t lk_phash_of_small(const uint8_t *small);

/* The table for this CPU, capped by LOOKALIKE_KERNELS. It is filled once, by the first caller. */
const lk_kernels *lk_kernels_get(void);

/* The table for a few microseconds of work. On CPUs where AVX-512 lowers the clock it stops at
 * AVX2, since the lower clock would cost the code that follows more than AVX-512 saves. */
const lk_kernels *lk_kernels_brief(void);

/* Set while this thread runs enough short kernels in a row for AVX-512 to be worth the lower clock.
 * Meanwhile lk_kernels_brief returns the same table as lk_kernels_get on this thread. */
void lk_kernels_sustain(bool sustained);

#endif
