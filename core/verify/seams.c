/* Tells an overlay from a replacement, by which picture owns the outline of what differs.
 *
 * A sticker, a stripe, a caption or a frame makes an edge in the picture that it was put on, while
 * the other carries on across that line as it does anywhere. Two different things in the same
 * place, such as two photographs in one frame or two prints on one shirt, make an edge in both. */
#include "verify/internal.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Distances between colours. */
    FLAT = 4,
    LEAST_STEP = 8,
    AGREEING = 12,
    DIFFERING = 26,
    /* So many pixels before the outline must agree. */
    RUN = 4,
    /* Colours are counted at three bits a channel. */
    BINS = 512,
};

typedef enum state { OUTSIDE, AGREES, UNSURE, DIFFERS } state;

/* The two pictures, at the size of their chroma. */
typedef struct survey {
    size_t width;
    size_t height;
    uint8_t *samples[2][3];
    uint8_t *distances;
    uint8_t *states;
    /* Scratch. */
    uint8_t *row;
    /* Of the outline: its length, where each picture has an edge, and the colours outside it. */
    size_t length;
    int edges[2];
    uint32_t outside[2][BINS];
} survey;

static inline uint8_t greater(uint8_t left, uint8_t right) {
    return left > right ? left : right;
}

static inline int step_between(uint8_t *const *samples, ptrdiff_t from, ptrdiff_t to) {
    return greater(greater(lk_apart(samples[0][from], samples[0][to]),
                           lk_apart(samples[1][from], samples[1][to])),
                   lk_apart(samples[2][from], samples[2][to]));
}

static inline size_t bin_of(uint8_t *const *samples, ptrdiff_t at) {
    return (size_t)(samples[0][at] >> 5 << 6 | samples[1][at] >> 5 << 3 | samples[2][at] >> 5);
}

static inline uint8_t clip(int value) {
    int16_t narrow = (int16_t)value;
    return (uint8_t)(narrow < 0 ? 0 : narrow > 255 ? 255 : narrow);
}

/* `red` holds the luma at first. */
static void convert_row(const uint8_t *restrict cb, const uint8_t *restrict cr, size_t width,
                        uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue) {
    for (size_t x = 0; x < width; x++) {
        int16_t chromas[2] = {(int16_t)(cb[x] - LK_NEUTRAL), (int16_t)(cr[x] - LK_NEUTRAL)};
        green[x] = clip(red[x] - ((int16_t)(22 * chromas[0] + 46 * chromas[1]) >> 6));
        blue[x] = clip(red[x] + ((int16_t)(113 * chromas[0]) >> 6));
        red[x] = clip(red[x] + ((int16_t)(90 * chromas[1]) >> 6));
    }
}

static void read_colours(const lk_registration *registration, const lk_tiles *tiles, survey *self) {
    for (size_t side = 0; side < 2; side++) {
        const lk_channel *channels = registration->channels[side];
        uint8_t **samples = self->samples[side];
        for (size_t y = 0, at = 0; y < self->height; y++, at += self->width) {
            const uint8_t *luma =
                channels->pixels + (tiles->top + 2 * y) * channels->width + tiles->left;
            size_t chroma = (tiles->top / 2 + y) * channels[LK_BLUE].width + tiles->left / 2;
            lk_kernels_brief()->halve_rows(luma, luma + channels->width, 2 * self->width,
                                           samples[0] + at);
            convert_row(channels[LK_BLUE].pixels + chroma, channels[LK_RED].pixels + chroma,
                        self->width, samples[0] + at, samples[1] + at, samples[2] + at);
        }
    }
}

/* It follows the noise, which is sampled in the cells that have not changed. */
static int agreeing_distance(size_t side, const lk_change_map *changes, const survey *self) {
    size_t sum = 0;
    size_t count = 1;
    for (size_t i = 0; i < changes->width * changes->height; i++) {
        if (changes->cells[i] == 0) {
            sum += self->distances[(i / changes->width * self->width + i % changes->width) * side];
            count++;
        }
    }
    int distance = (int)(2.5F * (float)sum / (float)count);
    return distance < AGREEING ? AGREEING : distance > DIFFERING ? DIFFERING : distance;
}

static void set_states(const lk_tiles *tiles, const lk_change_map *changes, survey *self) {
    size_t count = self->width * self->height;
    uint8_t *restrict distances = self->distances;
    for (size_t i = 0; i < 3; i++) {
        const uint8_t *first = self->samples[0][i];
        const uint8_t *second = self->samples[1][i];
        for (size_t at = 0; at < count; at++) {
            distances[at] = greater(distances[at], lk_apart(first[at], second[at]));
        }
    }
    size_t side = tiles->side / 2;
    uint8_t *restrict states = self->states;
    int agreeing = agreeing_distance(side, changes, self);
    for (size_t y = 0, at = 0; y < self->height; y++) {
        const uint8_t *cells = changes->cells + y / side * changes->width;
        for (const uint8_t *cell = cells; cell < cells + changes->width; cell++) {
            uint8_t apart = *cell == 0 ? UNSURE : DIFFERS;
            for (size_t end = at + side; at < end; at++) {
                states[at] = *cell & LK_OUTSIDE         ? OUTSIDE
                             : distances[at] < agreeing ? AGREES
                                                        : apart;
            }
        }
    }
}

/* Each picture's step across the outline is compared with its step just before, so that texture
 * cancels out. */
static void cross(survey *self, ptrdiff_t at, ptrdiff_t step) {
    const uint8_t *distances = self->distances;
    ptrdiff_t last = at - step;
    ptrdiff_t reach = distances[at + step] > distances[at] ? 2 * step : step;
    if (self->states[last + reach] != DIFFERS || distances[last + reach] <= DIFFERING) {
        return;
    }
    self->length++;
    for (size_t side = 0; side < 2; side++) {
        int across = step_between(self->samples[side], last, last + reach);
        int before = step_between(self->samples[side], last, last - reach);
        self->edges[side] +=
            (across > 2 * before + LEAST_STEP) - (before > 2 * across + LEAST_STEP);
        self->outside[side][bin_of(self->samples[side], last)]++;
    }
}

/* Crosses the outline wherever going one way enters a change, from a run that agrees. */
static void enter_changes(survey *self, ptrdiff_t across, ptrdiff_t down) {
    ptrdiff_t width = (ptrdiff_t)self->width;
    ptrdiff_t step = down * width + across;
    /* The run lies behind, and one more pixel ahead. */
    ptrdiff_t left = across > 0 ? RUN : -across;
    ptrdiff_t count = width - left - (across < 0 ? RUN : across);
    ptrdiff_t bottom = (ptrdiff_t)self->height - (down < 0 ? RUN : down);
    for (ptrdiff_t y = down > 0 ? RUN : -down; y < bottom && count > 0; y++) {
        const uint8_t *restrict states = self->states + y * width + left;
        uint8_t *restrict enters = self->row;
        for (ptrdiff_t x = 0; x < count; x++) {
            uint8_t is_entry = states[x] != AGREES;
            LK_UNROLL
            for (ptrdiff_t back = 1; back <= RUN; back++) {
                is_entry &= states[x - back * step] == AGREES;
            }
            enters[x] = is_entry;
        }
        for (const uint8_t *at = memchr(enters, 1, (size_t)count); at != NULL;
             at = memchr(at + 1, 1, (size_t)(enters + count - at - 1))) {
            cross(self, y * width + left + (at - enters), step);
        }
    }
}

static uint32_t commonest(const uint32_t *counts) {
    uint32_t most = 0;
    for (size_t i = 0; i < BINS; i++) {
        most = counts[i] > most ? counts[i] : most;
    }
    return most;
}

static void describe(const survey *self, lk_seams *seams) {
    size_t owner = self->edges[1] > self->edges[0];
    uint8_t *const *over = self->samples[owner];
    uint8_t *const *under = self->samples[!owner];
    const uint8_t *states = self->states;
    ptrdiff_t width = (ptrdiff_t)self->width;
    ptrdiff_t height = (ptrdiff_t)self->height;
    uint32_t agreeing[BINS] = {0};
    uint32_t added[BINS] = {0};
    uint32_t covered[BINS] = {0};
    uint32_t all[DIFFERS + 1] = {0};
    uint32_t rim[DIFFERS + 1] = {0};
    uint32_t flat = 0;
    for (ptrdiff_t y = 1; y + 1 < height; y++) {
        for (ptrdiff_t x = 1, at = y * width + 1; x + 1 < width; x++, at++) {
            all[states[at]]++;
            if (x == 1 || y == 1 || x + 2 == width || y + 2 == height ||
                states[at - 1] * states[at + 1] * states[at - width] * states[at + width] ==
                    OUTSIDE) {
                rim[states[at]]++;
            }
            if (states[at] == AGREES) {
                agreeing[bin_of(over, at)]++;
            } else if (states[at] == DIFFERS) {
                added[bin_of(over, at)]++;
                covered[bin_of(under, at)]++;
                flat += step_between(over, at, at + 1) <= FLAT &&
                        step_between(over, at, at + width) <= FLAT;
            }
        }
    }
    uint32_t foreign = 0;
    uint32_t hidden = 0;
    for (size_t i = 0; i < BINS; i++) {
        hidden += self->outside[!owner][i] == 0 ? covered[i] : 0;
        foreign += 4 * agreeing[i] < added[i] ? added[i] : 0;
    }
    float length = self->length > 0 ? (float)self->length : 1;
    *seams = (lk_seams){.length = self->length,
                        .owner = owner,
                        .over = (float)self->edges[owner] / length,
                        .under = (float)self->edges[!owner] / length,
                        .area = lk_share_of(all[DIFFERS], all[AGREES] + all[UNSURE] + all[DIFFERS]),
                        .thickness = lk_share_of(all[DIFFERS], self->length),
                        .rim = lk_share_of(rim[DIFFERS], rim[AGREES] + rim[UNSURE] + rim[DIFFERS]),
                        .flat = lk_share_of(flat, all[DIFFERS]),
                        .foreign = lk_share_of(foreign, all[DIFFERS]),
                        .hidden = lk_share_of(hidden, all[DIFFERS]),
                        .plain = lk_share_of(commonest(agreeing), all[AGREES]),
                        .plain_around = lk_share_of(commonest(self->outside[!owner]), self->length),
                        .plain_over = lk_share_of(commonest(added), all[DIFFERS]),
                        .plain_under = lk_share_of(commonest(covered), all[DIFFERS])};
}

static void trace(survey *self, lk_seams *seams) {
    self->length = 0;
    self->edges[0] = self->edges[1] = 0;
    memset(self->outside, 0, sizeof self->outside);
    for (ptrdiff_t way = -1; way <= 1; way += 2) {
        enter_changes(self, way, 0);
        enter_changes(self, 0, way);
    }
    describe(self, seams);
}

/* ---- Paint ---- */

/* Paint adds `terms[i]` to channel i, and takes `terms[3]` of it, in 128ths, away. */
typedef struct paint {
    float terms[4];
} paint;

/* The squared error that is left, where the paint may cover only part of the pixel. */
static float paint_error(const survey *self, size_t owner, const paint *fitted, size_t at,
                         float least_cover) {
    float own = 0;
    float both = 0;
    float seen = 0;
    for (size_t i = 0; i < 3; i++) {
        float under = self->samples[!owner][i][at];
        float change = fitted->terms[i] - fitted->terms[3] * under / 128;
        float difference = (float)self->samples[owner][i][at] - under;
        own += change * change;
        both += change * difference;
        seen += difference * difference;
    }
    float cover = both / (own + 1);
    cover = cover < least_cover ? least_cover : cover > 1.15F ? 1.15F : cover;
    return seen - 2 * cover * both + cover * cover * own;
}

/* By iteratively reweighted least squares, on a sample of the pixels that differ. */
static paint fit_paint(const survey *self, const lk_seams *seams) {
    enum { SAMPLES = 200 };
    static const float SCALES[] = {0, 60, 30, 20};
    size_t count = self->width * self->height;
    size_t step = (size_t)(seams->area * (float)count / SAMPLES) | 1;
    paint fitted = {0};
    for (size_t round = 0; round < sizeof SCALES / sizeof *SCALES; round++) {
        lk_least_squares fit = {0};
        for (size_t at = 0; at < count; at += step) {
            if (self->states[at] != DIFFERS) {
                continue;
            }
            float error = round == 0 ? 0
                                     : paint_error(self, seams->owner, &fitted, at, 1) /
                                           (SCALES[round] * SCALES[round]);
            for (size_t i = 0; i < 3; i++) {
                float under = self->samples[!seams->owner][i][at];
                lk_regressors terms = {0, 0, 0, -under / 128};
                terms[i] = 1;
                lk_least_squares_add(&fit, 4, &terms,
                                     (float)self->samples[seams->owner][i][at] - under,
                                     1 / ((1 + error) * (1 + error)));
            }
        }
        lk_least_squares_solve(&fit, 4, 0.01F, fitted.terms);
    }
    return fitted;
}

static void leave_out_paint(const survey *self, const lk_seams *seams) {
    const float most_error = 40 * 40;
    paint fitted = fit_paint(self, seams);
    for (size_t at = 0; at < self->width * self->height; at++) {
        if (self->states[at] == DIFFERS &&
            paint_error(self, seams->owner, &fitted, at, 0) <= most_error) {
            self->states[at] = UNSURE;
        }
    }
}

bool lk_measure_seams(const lk_registration *registration, const lk_tiles *tiles,
                      const lk_change_map *changes, lk_seams *seams, lk_status *status) {
    survey self = {.width = changes->width * tiles->side / 2,
                   .height = changes->height * tiles->side / 2};
    size_t count = self.width * self.height;
    uint8_t *memory = calloc(8 * count + self.width, 1);
    if (memory == NULL) {
        return lk_fail_memory(status);
    }
    for (size_t i = 0; i < 6; i++) {
        self.samples[i / 3][i % 3] = memory + i * count;
    }
    self.distances = memory + 6 * count;
    self.states = memory + 7 * count;
    self.row = memory + 8 * count;
    read_colours(registration, tiles, &self);
    set_states(tiles, changes, &self);
    trace(&self, &seams[0]);
    if (seams[0].rim >= LK_STRIPES_RIM && (seams[0].rim < 0.55F || seams[0].thickness < 5) &&
        lk_is_one_sided(&seams[0])) {
        leave_out_paint(&self, &seams[0]);
        trace(&self, &seams[1]);
    }
    free(memory);
    return true;
}
