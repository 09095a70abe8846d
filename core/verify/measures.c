/* What the classifier is told of two registered pictures. They are taken not as the first and the
 * second, but as the one that lies over the other and the one under it. Changing any measure means
 * fitting the classifier again. */
#include "verify/internal.h"

/* Within 0.09 of the logarithm to base 2 of 1 more than it, and the same with every C library. */
static float order_of(float value) {
    int exponent;
    float fraction = frexpf(fmaxf(value, 0) + 1, &exponent);
    return (float)exponent + 2 * fraction - 2;
}

/* Misfits span three orders of magnitude. */
static float order_of_share(float share) {
    return order_of(1000 * share);
}

static int16_t *append(int16_t *next, const float *measures, size_t count) {
    const float scale = 256;
    for (size_t i = 0; i < count; i++) {
        *next++ = (int16_t)fminf(fmaxf(scale * measures[i], INT16_MIN), INT16_MAX);
    }
    return next;
}

#define APPEND(next, ...)                                                                          \
    append(next, (const float[]){__VA_ARGS__}, sizeof(const float[]){__VA_ARGS__} / sizeof(float))

static int16_t *measure_picture(const lk_evidence *pair, size_t side, int16_t *next) {
    const lk_fine_level *level = &pair->levels[side];
    const lk_residuals *residuals = pair->residuals;
    const lk_tile_groups *tiles = &residuals->groups;
    float area = pair->registration->overlaps[side].area;
    float pixels = (float)lk_channel_size(level->channels) * area;
    float grid = (float)lk_channel_size(pair->registration->channels[0]);
    return APPEND(next, level->is_page, (float)lk_level_flatness(level),
                  lk_is_thumbnail_level(level), order_of_share(area), order_of(pixels / grid),
                  lk_share_of(residuals->own_counts[side], residuals->inside_count),
                  lk_share_of(residuals->agreeing_count, residuals->own_counts[side]),
                  order_of_share(lk_share_of(tiles->lone_counts[side], residuals->detailed_count)),
                  order_of(tiles->changed.contrasts[side]), order_of(tiles->changed.chromas[side]));
}

static int16_t *measure_detail(const lk_evidence *pair, int16_t *next) {
    const lk_residuals *residuals = pair->residuals;
    const lk_tile_groups *tiles = &residuals->groups;
    return APPEND(next, order_of((float)residuals->inside_count),
                  order_of((float)residuals->detailed_count),
                  order_of((float)residuals->agreeing_count),
                  lk_share_of(residuals->agreeing_count, residuals->detailed_count),
                  lk_share_of(residuals->unchanged_count, residuals->inside_count),
                  order_of_share(residuals->misfit), order_of_share(residuals->agreeing_misfit),
                  order_of_share(residuals->least_misfit), order_of_share(residuals->most_misfit),
                  order_of_share(residuals->most_agreeing_misfit), residuals->blur,
                  order_of(tiles->agreeing.contrasts[0] + tiles->agreeing.contrasts[1]),
                  order_of(tiles->agreeing.chromas[0] + tiles->agreeing.chromas[1]),
                  order_of(tiles->agreeing.colour_error), order_of(tiles->plain.colour_error),
                  order_of(tiles->changed.colour_error), tiles->faint.correlation,
                  order_of(tiles->faint.count), tiles->changed.correlation, tiles->spread);
}

/* How closely a copy can agree depends on how sharp its detail is. */
static int16_t *measure_agreement(const lk_residuals *residuals, int16_t *next) {
    const lk_tile_groups *tiles = &residuals->groups;
    const lk_tile_means *agreeing = &tiles->agreeing;
    return APPEND(
        next, order_of(10 * agreeing->difference),
        order_of_share(agreeing->laplacian / (agreeing->contrasts[0] + agreeing->contrasts[1] + 1)),
        lk_share_of(tiles->boxed_count, residuals->inside_count),
        order_of_share(lk_share_of(tiles->boxed_change_count, tiles->boxed_count)));
}

static int16_t *measure_changes(const lk_residuals *residuals, size_t over, int16_t *next) {
    const lk_tile_groups *tiles = &residuals->groups;
    const lk_tile_means *replaced = &tiles->replaced;
    size_t changed = residuals->inside_count - residuals->unchanged_count;
    return APPEND(next, order_of_share(replaced->count / (float)(residuals->agreeing_count + 1)),
                  replaced->count / (float)(changed + 1), replaced->correlation,
                  order_of(replaced->colour_error),
                  order_of(replaced->contrasts[over]) - order_of(replaced->contrasts[!over]),
                  lk_share_of(tiles->same_colour_count, changed),
                  order_of_share(lk_share_of(tiles->same_colour_count, residuals->agreeing_count)),
                  lk_share_of(tiles->correlated_count, changed));
}

static int16_t *measure_colour(const lk_residuals *residuals, int16_t *next) {
    return APPEND(next, residuals->is_cut_out, residuals->is_greyed,
                  order_of_share(residuals->changed_share),
                  order_of_share(residuals->repainted_share), order_of(residuals->shift),
                  order_of(residuals->luma_shift), order_of(residuals->hue_shift),
                  order_of(residuals->highlight_shift));
}

static int16_t *measure_regions(const lk_evidence *pair, int16_t *next) {
    const lk_regions *clear = pair->clear;
    const lk_change_map *map = &pair->residuals->changes;
    size_t detailed = pair->residuals->detailed_count;
    /* Of the largest, in tiles. */
    float width = (float)clear->areas->width / (float)pair->levels->width / map->cell[0];
    float height = (float)clear->areas->height / (float)pair->levels->height / map->cell[1];
    return APPEND(next, pair->registration->is_edge_to_edge, order_of((float)clear->count),
                  order_of((float)clear->sizes[0]), order_of((float)clear->sizes[1]),
                  order_of((float)clear->sizes[2]),
                  order_of_share(lk_share_of(clear->cell_count, detailed)),
                  order_of_share(lk_share_of(clear->cell_count - clear->sizes[0], detailed)),
                  (float)clear->sizes[0] / (width * height + 1), order_of(fminf(width, height)),
                  order_of(fmaxf(width, height)),
                  order_of_share(width * height / (float)(map->width * map->height)));
}

static int16_t *measure_seams(const lk_seams *seams, size_t over, int16_t *next) {
    return APPEND(next, order_of((float)seams->length), order_of(seams->thickness),
                  seams->length > 0 && seams->owner != over, seams->over, seams->under,
                  order_of_share(seams->area), seams->rim, seams->flat, seams->foreign,
                  seams->hidden, seams->plain, seams->plain_around, seams->plain_over,
                  seams->plain_under);
}

void lk_measure_evidence(const lk_evidence *pair, int16_t *measures) {
    const lk_residuals *residuals = pair->residuals;
    size_t over = residuals->seams->length > 0
                      ? residuals->seams->owner
                      : residuals->own_counts[1] > residuals->own_counts[0];
    int16_t *next = measure_picture(pair, !over, measure_picture(pair, over, measures));
    next = measure_regions(pair, measure_colour(residuals, measure_detail(pair, next)));
    next = measure_changes(residuals, over, measure_agreement(residuals, next));
    measure_seams(&residuals->seams[1], over, measure_seams(residuals->seams, over, next));
}
