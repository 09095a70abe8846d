/* Measures, tile by tile, what still differs between two registered pictures, once one global
 * colour filter and one blur have been fitted.
 *
 * The filter models brightness, contrast, gamma, tint and saturation: each of red, green and blue
 * gains a quadratic in itself, a knee for the highlights, and a share of the luma. */
#include "kernels/kernels.h"
#include "verify/internal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- The colour filter ---- */

/* Red, green and blue, from 0 to 255. */
typedef struct rgb {
    float samples[3];
} rgb;

enum { TERMS = 5, KNEE = 184 };

/* Zeroed, it changes nothing. */
typedef struct colour_filter {
    float terms[3][TERMS];
} colour_filter;

static inline float clip(float value) {
    value = value < 0 ? 0 : value;
    return value > 255 ? 255 : value;
}

static inline rgb colour_of(float luma, float blue, float red) {
    blue -= LK_NEUTRAL;
    red -= LK_NEUTRAL;
    return (rgb){{clip(luma + 1.402F * red), clip(luma - 0.344F * blue - 0.714F * red),
                  clip(luma + 1.772F * blue)}};
}

static inline float luma_of(rgb colour) {
    return 0.299F * colour.samples[0] + 0.587F * colour.samples[1] + 0.114F * colour.samples[2];
}

static inline void fill_terms(float sample, float luma, float *terms) {
    terms[0] = 1;
    terms[1] = sample / 128 - 1;
    terms[2] = terms[1] * terms[1];
    terms[3] = (luma - sample) / 128;
    terms[4] = (sample > KNEE ? sample - KNEE : 0) / 64;
}

static inline rgb filter_colour(const colour_filter *filter, rgb colour) {
    float luma = luma_of(colour);
    LK_UNROLL
    for (size_t i = 0; i < 3; i++) {
        const float *factors = filter->terms[i];
        float terms[TERMS];
        fill_terms(colour.samples[i], luma, terms);
        colour.samples[i] =
            clip(colour.samples[i] + factors[0] + factors[1] * terms[1] + factors[2] * terms[2] +
                 factors[3] * terms[3] + factors[4] * terms[4]);
    }
    return colour;
}

/* The greatest difference in any of the three. */
static float colour_distance(rgb first, rgb second) {
    float most = 0;
    for (size_t i = 0; i < 3; i++) {
        float size = fabsf(first.samples[i] - second.samples[i]);
        most = size > most ? size : most;
    }
    return most;
}

/* One step of reweighted least squares, with Geman-McClure weights. `scale` is the error at which a
 * colour counts a quarter, or 0 to count all alike. */
static void refit(const rgb *from, const rgb *to, size_t count, float scale, bool has_knee,
                  colour_filter *filter) {
    lk_least_squares fits[3] = {0};
    for (size_t at = 0; at < count; at++) {
        float error =
            scale > 0 ? colour_distance(filter_colour(filter, from[at]), to[at]) / scale : 0;
        float weight = 1 / ((1 + error * error) * (1 + error * error));
        for (size_t i = 0; i < 3; i++) {
            float own[TERMS];
            float target = to[at].samples[i];
            fill_terms(from[at].samples[i], luma_of(from[at]), own);
            lk_regressors terms = {own[0], own[1], own[2], own[3], has_knee ? own[4] : 0};
            /* A clipped sample only bounds the curve. */
            lk_least_squares_add(&fits[i], TERMS, &terms, target - from[at].samples[i],
                                 target > 251 || target < 3 ? weight / 20 : weight);
        }
    }
    for (size_t i = 0; i < 3; i++) {
        lk_least_squares_solve(&fits[i], TERMS, 1e-4F * (float)count, filter->terms[i]);
    }
}

/* Fits the filter that takes most of the colours `from` to those of `to`, by iteratively reweighted
 * least squares. It starts from the first `trusted`. */
static colour_filter fit_colour_filter(const rgb *from, const rgb *to, size_t trusted, size_t count,
                                       bool has_knee) {
    static const float SCALES[] = {0, 22, 11, 7};
    colour_filter filter = {0};
    for (size_t i = 0; i < sizeof SCALES / sizeof *SCALES; i++) {
        refit(from, to, i == 0 ? trusted : count, SCALES[i], has_knee, &filter);
    }
    return filter;
}

/* The mean distance that it leaves, with each capped so that a caption counts little. */
static float filter_error(const colour_filter *filter, const rgb *from, const rgb *to,
                          size_t count) {
    const float most_error = 20;
    float sum = 0;
    for (size_t at = 0; at < count; at++) {
        float error = colour_distance(filter_colour(filter, from[at]), to[at]);
        sum += error < most_error ? error : most_error;
    }
    return sum / (float)count;
}

/* Chroma is doubled first, which leaves a loop that the compiler vectorises. The last row that
 * uses a row of chroma replaces that too. */
static void filter_row(const colour_filter *restrict filter, uint8_t *blue, uint8_t *red,
                       size_t width, bool with_chroma, uint8_t *restrict luma) {
    enum { RUN = 64 };
    for (size_t start = 0; start < width; start += RUN) {
        size_t count = width - start < RUN ? width - start : RUN;
        float chromas[2][RUN];
        for (size_t x = 0; x < count; x++) {
            size_t at = (start + x) / 2;
            chromas[0][x] = blue[at];
            chromas[1][x] = red[at];
        }
        for (size_t x = 0; x < count; x++) {
            rgb colour =
                filter_colour(filter, colour_of(luma[start + x], chromas[0][x], chromas[1][x]));
            float level = luma_of(colour);
            luma[start + x] = (uint8_t)(int32_t)(level + 0.49F);
            chromas[0][x] = (colour.samples[2] - level) * (1 / 1.773F) + LK_NEUTRAL;
            chromas[1][x] = (colour.samples[0] - level) * (1 / 1.403F) + LK_NEUTRAL;
        }
        for (size_t x = 0; with_chroma && x < count; x += 2) {
            blue[(start + x) / 2] = (uint8_t)(chromas[0][x] + 0.49F);
            red[(start + x) / 2] = (uint8_t)(chromas[1][x] + 0.49F);
        }
    }
}

/* Replaces three channels, with chroma at half size, by those of the filtered picture. */
static void filter_channels(const colour_filter *filter, const lk_channel *channels) {
    size_t width = channels[LK_LUMA].width;
    for (size_t y = 0; y < channels[LK_LUMA].height; y++) {
        uint8_t *luma = channels[LK_LUMA].pixels + y * width;
        uint8_t *blue = channels[LK_BLUE].pixels + y / 2 * channels[LK_BLUE].width;
        uint8_t *red = channels[LK_RED].pixels + y / 2 * channels[LK_RED].width;
        filter_row(filter, blue, red, width, y % 2 == 1, luma);
    }
}

/* ---- Tiles ---- */

enum {
    /* A smaller grid gets tiles of half the side. */
    LARGE_GRID_SIDE = 96,
    MOST_SAMPLES = 320,
    /* Variances, in levels squared. A tile with less has no detail. Noise is added to each tile's
     * detail, so that a faint one cannot differ by much. */
    DETAIL = 25,
    NOISE = 100,
    /* Distances between colours. */
    UNCHANGED = 4,
    NEAR_BACKGROUND = 10,
    REPAINTED = 14,
};

/* The share of a tile's detail that differs, from which it shows something else. */
static const float CLEAR_MISFIT = 0.16F;

typedef struct tile {
    /* The means of its quarters, in each picture. */
    rgb quarters[2][4];
    rgb means[2];
    bool is_inside;
    bool is_foreground;
    bool agrees;
    float colour_error;
} tile;

typedef struct tiling {
    const lk_registration *registration;
    bool is_drawing;
    size_t side;
    size_t across;
    size_t down;
    size_t count;
    /* The first tile's corner, which is on an even pixel. */
    size_t left;
    size_t top;
    /* Which picture the filter is applied to. */
    size_t source;
    bool is_filtered;
    colour_filter filter;
    tile *tiles;
    lk_moments *moments;
} tiling;

typedef struct variances {
    float first;
    float second;
    float difference;
    float laplacian;
    /* The covariance of the difference and the Laplacian. */
    float both;
} variances;

static variances variances_of(const lk_moments *moments, size_t side) {
    float means[LK_MOMENTS];
    for (size_t i = 0; i < LK_MOMENTS; i++) {
        means[i] = (float)moments->sums[i] * (1 / (float)(side * side));
    }
    float first = means[LK_SUM_AA] - means[LK_SUM_A] * means[LK_SUM_A];
    float second = means[LK_SUM_BB] - means[LK_SUM_B] * means[LK_SUM_B];
    /* The Laplacian is that of the two pictures' mean. */
    return (variances){
        first, second, first + second - 2 * (means[LK_SUM_AB] - means[LK_SUM_A] * means[LK_SUM_B]),
        (means[LK_SUM_LL] - means[LK_SUM_L] * means[LK_SUM_L]) / 4,
        (means[LK_SUM_DL] - (means[LK_SUM_A] - means[LK_SUM_B]) * means[LK_SUM_L]) / 2};
}

static void measure_moments(const tiling *grid) {
    const lk_channel *first = grid->registration->channels[0];
    const lk_channel *second = grid->registration->channels[1];
    for (size_t y = 0; y < grid->down; y++) {
        size_t at = (grid->top + y * grid->side) * first->width + grid->left;
        lk_kernels_brief()->measure_tiles(first->pixels + at, second->pixels + at, first->width,
                                          grid->side, grid->across,
                                          grid->moments + y * grid->across);
    }
}

/* ---- Colour ---- */

enum { QUARTER_RUN = 64 };

/* Of `count` squares in a row. `side` is a constant at each call. */
LK_INLINE void average_squares(const lk_channel *channel, size_t left, size_t top, size_t side,
                               size_t count, float *restrict means) {
    const uint8_t *pixels = channel->pixels + top * channel->width + left;
    size_t width = channel->width;
    for (size_t i = 0; i < count; i++) {
        uint16_t sum = 0;
        LK_UNROLL
        for (size_t at = 0; at < side * side; at++) {
            sum += pixels[at / side * width + i * side + at % side];
        }
        means[i] = (float)sum / (float)(side * side);
    }
}

/* Fills one picture's quarters, from `first` on in a row of them. */
LK_INLINE void read_quarters(const tiling *grid, size_t picture, size_t row, size_t first,
                             size_t side) {
    const lk_channel *channels = grid->registration->channels[picture];
    size_t count = 2 * grid->across - first < QUARTER_RUN ? 2 * grid->across - first : QUARTER_RUN;
    size_t left = grid->left + first * side;
    size_t top = grid->top + row * side;
    float means[3][QUARTER_RUN];
    average_squares(&channels[LK_LUMA], left, top, side, count, means[0]);
    average_squares(&channels[LK_BLUE], left / 2, top / 2, side / 2, count, means[1]);
    average_squares(&channels[LK_RED], left / 2, top / 2, side / 2, count, means[2]);
    for (size_t i = 0; i < count; i++) {
        rgb colour = colour_of(means[0][i], means[1][i], means[2][i]);
        means[0][i] = colour.samples[0];
        means[1][i] = colour.samples[1];
        means[2][i] = colour.samples[2];
    }
    tile *tiles = grid->tiles + row / 2 * grid->across + first / 2;
    for (size_t i = 0; i < count; i++) {
        tiles[i / 2].quarters[picture][row % 2 * 2 + i % 2] =
            (rgb){{means[0][i], means[1][i], means[2][i]}};
    }
}

static rgb mean_of(const rgb *quarters) {
    rgb mean = {0};
    for (size_t i = 0; i < 12; i++) {
        mean.samples[i % 3] += quarters[i / 3].samples[i % 3] / 4;
    }
    return mean;
}

static bool is_tile_inside(const tiling *grid, size_t x, size_t y) {
    bool is_inside = true;
    for (size_t i = 0; i < 4; i++) {
        size_t corner[2] = {grid->left + (x + i % 2) * grid->side,
                            grid->top + (y + i / 2) * grid->side};
        is_inside &= lk_is_in_both(grid->registration,
                                   (lk_vector){(float)corner[0] - 0.5F, (float)corner[1] - 0.5F});
    }
    return is_inside;
}

static void read_tiles(const tiling *grid, size_t y) {
    for (size_t i = 0; i < 4; i++) {
        for (size_t first = 0; first < 2 * grid->across; first += QUARTER_RUN) {
            if (grid->side == LK_TILE_SIDE) {
                read_quarters(grid, i / 2, 2 * y + i % 2, first, LK_TILE_SIDE / 2);
            } else {
                read_quarters(grid, i / 2, 2 * y + i % 2, first, LK_TILE_SIDE / 4);
            }
        }
    }
    /* The overlap is convex, so what is inside it is one run. */
    size_t start = 0;
    size_t end = grid->across;
    while (start < end && !is_tile_inside(grid, start, y)) {
        start++;
    }
    while (start < end && !is_tile_inside(grid, end - 1, y)) {
        end--;
    }
    for (size_t x = 0; x < grid->across; x++) {
        tile *at = &grid->tiles[y * grid->across + x];
        at->is_inside = x >= start && x < end;
        at->means[0] = mean_of(at->quarters[0]);
        at->means[1] = mean_of(at->quarters[1]);
    }
}

/* A picture's background is the colour of the corner that most tiles share. Marks the tiles that
 * have another colour, and returns the share that do not. */
static float mark_foreground(const tiling *grid, size_t side) {
    size_t corners[4] = {0, grid->across - 1, grid->count - grid->across, grid->count - 1};
    size_t most = 0;
    rgb background = {0};
    for (size_t corner = 0; corner < 4; corner++) {
        rgb colour = grid->tiles[corners[corner]].quarters[side][corner];
        size_t count = 0;
        for (size_t i = 0; i < grid->count; i++) {
            count += colour_distance(grid->tiles[i].means[side], colour) <= UNCHANGED;
        }
        background = count >= most ? colour : background;
        most = count >= most ? count : most;
    }
    for (tile *at = grid->tiles; at < grid->tiles + grid->count; at++) {
        at->is_foreground |=
            at->is_inside && colour_distance(at->means[side], background) > NEAR_BACKGROUND;
    }
    return (float)most / (float)grid->count;
}

/* Whether a tile has the same detail in both, whatever its contrast. An overlay's tiles do not. */
static bool is_correlated(const tiling *grid, size_t index) {
    variances found = variances_of(&grid->moments[index], grid->side);
    float covariance = (found.first + found.second - found.difference) / 2;
    return covariance > DETAIL / 4.0F &&
           covariance * covariance > 0.8F * found.first * found.second;
}

/* Takes colours from all over, first from the correlated tiles. Returns how many. */
static size_t sample_colours(const tiling *grid, rgb samples[2][MOST_SAMPLES], size_t *trusted) {
    enum { LEAST_TRUSTED = 16 };
    size_t count = 0;
    size_t step = (4 * grid->count / MOST_SAMPLES + 1) | 1;
    for (size_t pass = 0; pass < 2; pass++) {
        *trusted = count;
        for (size_t i = 0; i < 4 * grid->count; i += step) {
            const tile *at = &grid->tiles[i / 4];
            if (at->is_inside && is_correlated(grid, i / 4) == (pass == 0)) {
                samples[0][count] = at->quarters[0][i % 4];
                samples[1][count++] = at->quarters[1][i % 4];
            }
        }
    }
    *trusted = *trusted < LEAST_TRUSTED ? count : *trusted;
    return count;
}

/* Whether most of the foreground has kept its colour, or else most of the correlated tiles. */
static bool is_unfiltered(const tiling *grid) {
    enum { LEAST_CORRELATED = 20 };
    float counts[2] = {0};
    float unchanged[2] = {0};
    float drifts[2] = {0};
    for (size_t i = 0; i < grid->count; i++) {
        const tile *at = &grid->tiles[i];
        bool is_unchanged = colour_distance(at->means[0], at->means[1]) <= UNCHANGED;
        bool counts_as[2] = {at->is_foreground, at->is_inside && is_correlated(grid, i)};
        for (size_t kind = 0; kind < 2; kind++) {
            counts[kind] += counts_as[kind] ? 1.0F : 0;
            if (counts_as[kind] && is_unchanged) {
                unchanged[kind]++;
                drifts[kind] += luma_of(at->means[0]) - luma_of(at->means[1]);
            }
        }
    }
    return (unchanged[0] > 0.75F * counts[0] && fabsf(drifts[0]) <= 2 * unchanged[0]) ||
           (counts[1] >= LEAST_CORRELATED && unchanged[1] > 0.5F * counts[1] &&
            fabsf(drifts[1]) <= 0.7F * unchanged[1]);
}

/* A filter may lose colour or clip it, so it is fitted both ways, and the better kept. */
static void fit_filter(tiling *grid) {
    if (is_unfiltered(grid)) {
        return;
    }
    rgb samples[2][MOST_SAMPLES];
    size_t trusted;
    size_t count = sample_colours(grid, samples, &trusted);
    if (count == 0) {
        return;
    }
    /* A fit always gains a little, from noise alone. */
    float least = 0.75F * (filter_error(&grid->filter, samples[0], samples[1], count) +
                           filter_error(&grid->filter, samples[0], samples[1], trusted));
    for (size_t source = 0; source < 2; source++) {
        colour_filter fitted =
            fit_colour_filter(samples[source], samples[!source], trusted, count, !grid->is_drawing);
        float error = filter_error(&fitted, samples[source], samples[!source], count) +
                      filter_error(&fitted, samples[source], samples[!source], trusted);
        if (error < least) {
            least = error;
            grid->is_filtered = true;
            grid->source = source;
            grid->filter = fitted;
        }
    }
}

/* Of a cell and its eight neighbours. */
static size_t count_clear_changes_around(const lk_change_map *map, size_t index) {
    size_t x = index % map->width;
    size_t y = index / map->width;
    size_t count = 0;
    for (size_t row = y - (y > 0); row <= y + 1 && row < map->height; row++) {
        for (size_t column = x - (x > 0); column <= x + 1 && column < map->width; column++) {
            count += (map->cells[row * map->width + column] & LK_CLEAR_CHANGE) != 0;
        }
    }
    return count;
}

/* The sums that give the shifts of lk_residuals. */
typedef struct shifts {
    float all;
    float luma;
    /* Products of the chromas before and after. */
    float before;
    float after;
    float both;
} shifts;

static void add_shift(rgb before, rgb after, shifts *sums) {
    sums->all += colour_distance(before, after);
    sums->luma += fabsf(luma_of(before) - luma_of(after));
    for (size_t i = 0; i < 3; i += 2) {
        float chromas[2] = {before.samples[i] - luma_of(before), after.samples[i] - luma_of(after)};
        sums->before += chromas[0] * chromas[0];
        sums->after += chromas[1] * chromas[1];
        sums->both += chromas[0] * chromas[1];
    }
}

static void measure_colour(const tiling *grid, lk_residuals *residuals) {
    shifts sums = {0};
    float foreground = 0;
    float brightest = 0;
    for (size_t i = 0; i < grid->count; i++) {
        tile *at = &grid->tiles[i];
        rgb filtered = at->means[grid->source];
        if (grid->is_filtered) {
            rgb quarters[4];
            for (size_t quarter = 0; quarter < 4; quarter++) {
                quarters[quarter] =
                    filter_colour(&grid->filter, at->quarters[grid->source][quarter]);
            }
            filtered = mean_of(quarters);
        }
        /* The further a filter moves a colour, the less exactly the fit follows it. */
        float allowed = REPAINTED + colour_distance(filtered, at->means[grid->source]) / 3;
        /* Chroma is often kept at a lower resolution, so it bleeds across edges. */
        const rgb *own = at->quarters[0];
        allowed += grid->is_drawing ? 0
                                    : 0.15F * fmaxf(colour_distance(own[0], own[3]),
                                                    colour_distance(own[1], own[2]));
        at->colour_error = colour_distance(filtered, at->means[!grid->source]);
        if (at->is_inside && at->colour_error > allowed) {
            residuals->changes.cells[i] |= LK_FAINT_CHANGE;
            residuals->changed_share++;
            residuals->repainted_share +=
                count_clear_changes_around(&residuals->changes, i) > 0 ? 0.0F : 1.0F;
        }
        residuals->unchanged_count += residuals->changes.cells[i] == 0;
        float luma = fmaxf(luma_of(at->means[0]), luma_of(at->means[1]));
        if (residuals->changes.cells[i] == 0 && luma > brightest) {
            brightest = luma;
            residuals->highlight_shift = colour_distance(filtered, at->means[grid->source]);
        }
        if (at->is_foreground && grid->is_filtered) {
            add_shift(at->means[grid->source], filtered, &sums);
        }
        foreground += at->is_foreground ? 1.0F : 0.0F;
    }
    foreground = fmaxf(foreground, 1);
    residuals->changed_share /= foreground;
    residuals->repainted_share /= foreground;
    residuals->shift = sums.all / foreground;
    residuals->luma_shift = sums.luma / foreground;
    float kept = sums.both > 0 ? sums.both * sums.both / (sums.before + 1) : 0;
    residuals->hue_shift = sqrtf(fmaxf(sums.after - kept, 0) / foreground);
}

/* ---- Detail ---- */

/* A blur changes a picture by a multiple of its Laplacian. */
static float fit_blur(const tiling *grid) {
    const float most = 1.5F;
    float both = 0;
    float laplacian = 1;
    for (size_t i = 0; i < grid->count; i++) {
        variances found = variances_of(&grid->moments[i], grid->side);
        float weight = grid->tiles[i].is_inside ? 1 / (1 + found.difference / 64) : 0;
        both += weight * found.both;
        laplacian += weight * found.laplacian;
    }
    return fmaxf(fminf(both / laplacian, most), -most);
}

/* A filter that clips a tile to white removes its detail, by an amount that is hard to predict. */
static bool is_clipped(const tiling *grid, const tile *at, variances found) {
    enum { WHITE = 236, BRIGHTENING = 12, FAINT = 200 };
    float lumas[2] = {luma_of(at->means[0]), luma_of(at->means[1])};
    rgb darker = at->means[lumas[1] < lumas[0]];
    bool is_faint = (lumas[1] < lumas[0] ? found.second : found.first) < FAINT &&
                    (lumas[1] < lumas[0] ? found.first : found.second) < DETAIL &&
                    fmaxf(lumas[0], lumas[1]) >= 250;
    return grid->is_filtered && fmaxf(lumas[0], lumas[1]) >= WHITE &&
           (is_faint ||
            fabsf(luma_of(filter_colour(&grid->filter, darker)) - luma_of(darker)) >= BRIGHTENING);
}

enum { MISFIT_BINS = 1000 };

static float decile(const uint32_t *counts, size_t count, size_t tenths) {
    size_t bin = 0;
    for (size_t below = counts[0]; 10 * below < tenths * count; below += counts[bin]) {
        bin++;
    }
    return (float)bin / MISFIT_BINS;
}

static void measure_detail(const tiling *grid, lk_residuals *residuals) {
    uint32_t counts[2][MISFIT_BINS + 1] = {0};
    float blur = fit_blur(grid);
    for (size_t i = 0; i < grid->count; i++) {
        tile *at = &grid->tiles[i];
        variances found = variances_of(&grid->moments[i], grid->side);
        residuals->inside_count += at->is_inside;
        residuals->changes.cells[i] = at->is_inside ? 0 : LK_OUTSIDE;
        if (at->is_inside && (found.first > DETAIL || found.second > DETAIL)) {
            float misfit =
                (found.difference - 2 * blur * found.both + blur * blur * found.laplacian) /
                (found.first + found.second + NOISE);
            size_t bin = misfit <= 0   ? 0
                         : misfit >= 1 ? MISFIT_BINS
                                       : (size_t)(misfit * MISFIT_BINS);
            at->agrees = misfit <= CLEAR_MISFIT && is_correlated(grid, i);
            counts[0][bin]++;
            counts[1][bin] += at->agrees;
            residuals->changes.cells[i] =
                misfit > CLEAR_MISFIT && !is_clipped(grid, at, found) &&
                        !(grid->is_filtered && !grid->is_drawing && is_correlated(grid, i))
                    ? LK_CLEAR_CHANGE
                    : 0;
            residuals->detailed_count++;
            residuals->agreeing_count += at->agrees;
            residuals->own_counts[0] += found.first > DETAIL;
            residuals->own_counts[1] += found.second > DETAIL;
            at->is_foreground = true;
        }
    }
    residuals->least_misfit = decile(counts[0], residuals->detailed_count, 1);
    residuals->misfit = decile(counts[0], residuals->detailed_count, 5);
    residuals->most_misfit = decile(counts[0], residuals->detailed_count, 9);
    residuals->agreeing_misfit = decile(counts[1], residuals->agreeing_count, 5);
    residuals->most_agreeing_misfit = decile(counts[1], residuals->agreeing_count, 9);
    residuals->blur = fabsf(blur);
}

/* ---- Groups of tiles ---- */

static void add_to_group(const tile *at, variances found, lk_tile_means *sums) {
    sums->count++;
    sums->contrasts[0] += found.first;
    sums->contrasts[1] += found.second;
    for (size_t side = 0; side < 2; side++) {
        float luma = luma_of(at->means[side]);
        sums->chromas[side] += colour_distance(at->means[side], (rgb){{luma, luma, luma}});
    }
    sums->correlation += 1 - (found.difference + 1) / (found.first + found.second + 1);
    sums->colour_error += at->colour_error;
    sums->difference += found.difference;
    sums->laplacian += found.laplacian;
}

static void take_means(lk_tile_means *sums) {
    float share = 1 / fmaxf(sums->count, 1);
    for (size_t side = 0; side < 2; side++) {
        sums->contrasts[side] *= share;
        sums->chromas[side] *= share;
    }
    sums->correlation *= share;
    sums->colour_error *= share;
    sums->difference *= share;
    sums->laplacian *= share;
}

static void count_change(const tiling *grid, size_t index, variances found,
                         lk_tile_groups *groups) {
    enum { SAME_COLOUR = 12 };
    const tile *at = &grid->tiles[index];
    if (found.first > DETAIL && found.second > DETAIL) {
        add_to_group(at, found, &groups->replaced);
    }
    groups->lone_counts[0] += found.first > DETAIL && found.second <= DETAIL;
    groups->lone_counts[1] += found.second > DETAIL && found.first <= DETAIL;
    groups->same_colour_count += at->colour_error < SAME_COLOUR;
    groups->correlated_count += is_correlated(grid, index);
}

/* A tile that agrees amid changes may do so by chance, so it does not widen the box. */
static void count_boxed(const tiling *grid, lk_residuals *residuals) {
    size_t left = grid->across;
    size_t top = grid->down;
    size_t right = 0;
    size_t bottom = 0;
    for (size_t y = 0, i = 0; y < grid->down; y++) {
        for (size_t x = 0; x < grid->across; x++, i++) {
            bool is_beyond = x < left || x >= right || y >= bottom;
            if (is_beyond && grid->tiles[i].agrees &&
                count_clear_changes_around(&residuals->changes, i) <= 3) {
                left = x < left ? x : left;
                top = y < top ? y : top;
                right = x >= right ? x + 1 : right;
                bottom = y + 1;
            }
        }
    }
    for (size_t y = top; y < bottom; y++) {
        for (size_t i = y * grid->across + left; i < y * grid->across + right; i++) {
            residuals->groups.boxed_count += grid->tiles[i].is_inside;
            residuals->groups.boxed_change_count +=
                grid->tiles[i].is_inside && residuals->changes.cells[i] != 0;
        }
    }
}

static void group_tiles(const tiling *grid, lk_residuals *residuals) {
    enum { BLOCKS = 6, TRACE = 2 };
    lk_tile_groups *groups = &residuals->groups;
    uint64_t detailed_blocks = 0;
    uint64_t agreeing_blocks = 0;
    for (size_t y = 0, i = 0; y < grid->down; y++) {
        for (size_t x = 0; x < grid->across; x++, i++) {
            const tile *at = &grid->tiles[i];
            if (!at->is_inside) {
                continue;
            }
            variances found = variances_of(&grid->moments[i], grid->side);
            bool is_changed = residuals->changes.cells[i] != 0;
            add_to_group(at, found,
                         at->agrees                                    ? &groups->agreeing
                         : is_changed                                  ? &groups->changed
                         : found.first > TRACE && found.second > TRACE ? &groups->faint
                                                                       : &groups->plain);
            if (is_changed) {
                count_change(grid, i, found, groups);
            }
            /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): each is above its index. */
            size_t block = y * BLOCKS / grid->down * BLOCKS + x * BLOCKS / grid->across;
            detailed_blocks |= (uint64_t)(found.first > DETAIL || found.second > DETAIL) << block;
            agreeing_blocks |= (uint64_t)at->agrees << block;
        }
    }
    count_boxed(grid, residuals);
    take_means(&groups->replaced);
    take_means(&groups->agreeing);
    take_means(&groups->changed);
    take_means(&groups->faint);
    take_means(&groups->plain);
    groups->spread =
        (float)lk_count_ones(agreeing_blocks) / fmaxf((float)lk_count_ones(detailed_blocks), 1);
}

/* ---- The whole ---- */

static bool drop_colour(const lk_registration *registration) {
    size_t side = registration->has_colour[1];
    const lk_channel *channels = registration->channels[side];
    if (registration->has_colour[!side] || !lk_shows_colour(channels)) {
        return false;
    }
    memset(channels[LK_BLUE].pixels, LK_NEUTRAL, lk_channel_size(&channels[LK_BLUE]));
    memset(channels[LK_RED].pixels, LK_NEUTRAL, lk_channel_size(&channels[LK_RED]));
    return true;
}

static bool measure(tiling *grid, lk_residuals *residuals, lk_status *status) {
    const float least_background = 0.15F;
    residuals->is_greyed = drop_colour(grid->registration);
    for (size_t y = 0; y < grid->down; y++) {
        read_tiles(grid, y);
    }
    residuals->is_cut_out =
        fminf(mark_foreground(grid, 0), mark_foreground(grid, 1)) > least_background;
    measure_moments(grid);
    fit_filter(grid);
    if (grid->is_filtered) {
        filter_channels(&grid->filter, grid->registration->channels[grid->source]);
        measure_moments(grid);
    }
    measure_detail(grid, residuals);
    measure_colour(grid, residuals);
    group_tiles(grid, residuals);
    size_t changed = residuals->inside_count - residuals->unchanged_count;
    return changed < 4 || residuals->agreeing_count < 8 ||
           lk_measure_seams(grid->registration, &(lk_tiles){grid->side, grid->left, grid->top},
                            &residuals->changes, residuals->seams, status);
}

bool lk_measure_residuals(const lk_registration *registration, bool is_drawing,
                          lk_residuals *residuals, lk_status *status) {
    const lk_channel *luma = registration->channels[0];
    tiling grid = {.registration = registration, .is_drawing = is_drawing};
    bool is_large = luma->width >= LARGE_GRID_SIDE && luma->height >= LARGE_GRID_SIDE;
    grid.side = is_large ? LK_TILE_SIDE : LK_TILE_SIDE / 2;
    grid.across = (luma->width - 2 * LK_MOMENTS_MARGIN) / grid.side;
    grid.down = (luma->height - 2 * LK_MOMENTS_MARGIN) / grid.side;
    grid.count = grid.across * grid.down;
    grid.left = (luma->width - grid.across * grid.side) / 4 * 2;
    grid.top = (luma->height - grid.down * grid.side) / 4 * 2;
    *residuals = (lk_residuals){0};
    grid.tiles = calloc(grid.count, sizeof(tile));
    grid.moments = malloc(grid.count * sizeof(lk_moments));
    bool ready = grid.tiles != NULL && grid.moments != NULL &&
                 lk_change_map_begin(&residuals->changes, grid.across, grid.down, status);
    if (ready) {
        const lk_affine *map = &registration->grid;
        residuals->changes.origin[0] = map->x[2] + map->x[0] * ((float)grid.left - 0.5F);
        residuals->changes.origin[1] = map->y[2] + map->y[1] * ((float)grid.top - 0.5F);
        residuals->changes.cell[0] = map->x[0] * (float)grid.side;
        residuals->changes.cell[1] = map->y[1] * (float)grid.side;
        ready = measure(&grid, residuals, status);
    }
    free(grid.moments);
    free(grid.tiles);
    return ready || lk_fail_memory(status);
}
