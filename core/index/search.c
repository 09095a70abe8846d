/* Walks a view in runs of blocks that fit the cache, and scores every query against a run before
 * it moves on. Positions are met in rising order, so a later reference must be strictly nearer to
 * displace an earlier one. */
#include "index/nearest.h"
#include "index/part.h"
#include "kernels/kernels.h"

enum {
    RUN_BYTES = 24 * 1024,
    BRIEF_NS = 10000,
    /* Up to this many, reading each lane's distance is quicker than finding the least. */
    FEW_LANES = 10,
};

/* One query's pass over a view. */
typedef struct scan {
    lk_query *query;
    const lk_probe *probes;
    /* A reference must be nearer than this to be kept. At 0 the query is finished. */
    uint32_t ceiling;
} scan;

/* Where all the scans of a pass are. */
typedef struct place {
    const lk_kernels *kernels;
    const lk_shape *shape;
    const lk_part *part;
    size_t block_planes;
    size_t first_slot;
} place;

static void lower_ceiling(scan *scanning) {
    const lk_query *query = scanning->query;
    if (query->count == query->limit) {
        scanning->ceiling = lk_neighbour_distance(query->nearest[0]);
    }
}

static void offer(scan *scanning, const place *at, size_t slot, uint32_t distance) {
    lk_query *query = scanning->query;
    if (slot < at->first_slot || !lk_bit(at->part->live, slot)) {
        return;
    }
    if (query->accept != NULL) {
        lk_entry entry = lk_part_entry(at->part, slot);
        if (!query->accept(query->context, &entry)) {
            return;
        }
    }
    lk_nearest_keep(query, lk_neighbour_of(distance, lk_part_position(at->part, slot)));
    lower_ceiling(scanning);
}

/* Returns false, having done nothing, if there are more than a few. */
static bool offer_few(scan *scanning, const place *at, size_t block, const lk_plane *within,
                      const lk_distances *distances) {
    size_t found[FEW_LANES];
    size_t count = 0;
    uint32_t filled = 0;
    for (size_t word = 0; word < LK_PLANE_WORDS; word++) {
        filled |= (uint32_t)(within->words[word] != 0) << word;
    }
    for (; filled != 0; filled &= filled - 1) {
        size_t word = (size_t)__builtin_ctz(filled);
        for (uint64_t lanes = within->words[word]; lanes != 0; lanes &= lanes - 1) {
            if (count == FEW_LANES) {
                return false;
            }
            found[count++] = word * 64 + (size_t)__builtin_ctzll(lanes);
        }
    }
    for (size_t i = 0; i < count; i++) {
        uint32_t distance = 0;
        for (size_t bit = 0; bit < LK_DISTANCE_PLANES; bit++) {
            distance |= (uint32_t)lk_bit(distances->planes[bit].words, found[i]) << bit;
        }
        if (distance < scanning->ceiling) {
            offer(scanning, at, block * LK_LANES + found[i], distance);
        }
    }
    return true;
}

/* Nearest first, so that a loose ceiling falls before most lanes have been looked at. */
static void offer_block(scan *scanning, const place *at, size_t block, lk_plane *within,
                        const lk_distances *distances) {
    if (at->part->blocks[block].stored_at < scanning->query->stored_since ||
        offer_few(scanning, at, block, within, distances)) {
        return;
    }
    for (size_t word = 0; word < LK_PLANE_WORDS; word++) {
        within->words[word] &= at->part->live[block * LK_PLANE_WORDS + word];
    }
    lk_plane nearest;
    for (uint32_t least = 0; least < scanning->ceiling;) {
        uint32_t distance = at->kernels->take_nearest(distances, within, &nearest);
        if (distance >= scanning->ceiling) {
            return;
        }
        least = distance + 1;
        for (size_t word = 0; word < LK_PLANE_WORDS; word++) {
            for (uint64_t lanes = nearest.words[word]; lanes != 0 && distance < scanning->ceiling;
                 lanes &= lanes - 1) {
                size_t lane = word * 64 + (size_t)__builtin_ctzll(lanes);
                offer(scanning, at, block * LK_LANES + lane, distance);
            }
        }
    }
}

static void scan_blocks_of_one_code(scan *scanning, const place *at, size_t block, size_t end) {
    lk_plane within;
    lk_distances distances;
    for (; block < end && scanning->ceiling > 0; block++) {
        block += at->kernels->scan_sheets(at->part->segment->sheets + block * at->block_planes,
                                          at->block_planes, end - block, scanning->probes,
                                          scanning->ceiling - 1, &within, &distances);
        if (block < end) {
            offer_block(scanning, at, block, &within, &distances);
        }
    }
}

static void keep_lesser(lk_distances *least, const lk_distances *other) {
    for (size_t word = 0; word < LK_PLANE_WORDS; word++) {
        uint64_t lesser = 0;
        for (size_t bit = 0; bit < LK_DISTANCE_PLANES; bit++) {
            uint64_t ours = least->planes[bit].words[word];
            uint64_t differs = ours ^ other->planes[bit].words[word];
            lesser = (differs & ours) | (~differs & lesser);
        }
        for (size_t bit = 0; bit < LK_DISTANCE_PLANES; bit++) {
            uint64_t *ours = &least->planes[bit].words[word];
            *ours ^= (*ours ^ other->planes[bit].words[word]) & lesser;
        }
    }
}

static void scan_block_of_many_codes(scan *scanning, const place *at, size_t block) {
    bool found = false;
    lk_plane any_within;
    lk_distances least;
    for (size_t code = 0; code < at->shape->reference_codes; code++) {
        const lk_plane *sheet = lk_part_sheet(at->part, at->shape, block, code);
        for (size_t probe = 0; probe < at->shape->query_codes; probe++) {
            lk_plane within;
            lk_distances distances;
            if (at->kernels->scan_sheets(sheet, 0, 1, &scanning->probes[probe],
                                         scanning->ceiling - 1, found ? &within : &any_within,
                                         found ? &distances : &least) != 0) {
                continue;
            }
            if (found) {
                keep_lesser(&least, &distances);
                for (size_t word = 0; word < LK_PLANE_WORDS; word++) {
                    any_within.words[word] |= within.words[word];
                }
            }
            found = true;
        }
    }
    if (found) {
        offer_block(scanning, at, block, &any_within, &least);
    }
}

static bool has_one_code(const lk_shape *shape) {
    return shape->reference_codes == 1 && shape->query_codes == 1;
}

static void scan_blocks(scan *scanning, const place *at, size_t block, size_t end) {
    if (has_one_code(at->shape)) {
        scan_blocks_of_one_code(scanning, at, block, end);
        return;
    }
    for (; block < end && scanning->ceiling > 0; block++) {
        scan_block_of_many_codes(scanning, at, block);
    }
}

/* Finds the first row from `row` on that is under the ceiling for one pair of codes. */
static size_t next_row(const scan *scanning, const place *at, size_t row, size_t reference_code,
                       size_t query_code, uint32_t *distance) {
    size_t count = at->part->count - at->part->sealed_count;
    size_t words = at->shape->code_words;
    size_t stride = lk_row_words(at->shape);
    if (row >= count || scanning->ceiling == 0) {
        return LK_LANES;
    }
    row += at->kernels->scan_rows(at->part->rows + row * stride + reference_code * words, stride,
                                  count - row, scanning->query->codes + query_code * words, words,
                                  scanning->ceiling - 1, distance);
    return row < count ? row : LK_LANES;
}

static void scan_rows(scan *scanning, const place *at) {
    size_t sealed = at->part->sealed_count;
    size_t first = at->first_slot > sealed ? at->first_slot - sealed : 0;
    uint32_t distance = 0;
    if (has_one_code(at->shape)) {
        for (size_t row = first; (row = next_row(scanning, at, row, 0, 0, &distance)) < LK_LANES;
             row++) {
            offer(scanning, at, sealed + row, distance);
        }
        return;
    }
    uint32_t least[LK_LANES];
    for (size_t row = 0; row < LK_LANES; row++) {
        least[row] = UINT32_MAX;
    }
    for (size_t code = 0; code < at->shape->reference_codes; code++) {
        for (size_t probe = 0; probe < at->shape->query_codes; probe++) {
            for (size_t row = first;
                 (row = next_row(scanning, at, row, code, probe, &distance)) < LK_LANES; row++) {
                least[row] = distance < least[row] ? distance : least[row];
            }
        }
    }
    for (size_t row = first; row < LK_LANES; row++) {
        if (least[row] < scanning->ceiling) {
            offer(scanning, at, sealed + row, least[row]);
        }
    }
}

static void scan_part(scan *scans, size_t count, const place *at) {
    size_t blocks = lk_blocks_for(at->part->sealed_count);
    size_t run = count == 1 ? blocks : RUN_BYTES / (at->block_planes * sizeof(lk_plane));
    run = run > 0 ? run : 1;
    for (size_t block = at->first_slot / LK_LANES; block < blocks; block += run) {
        size_t end = block + run < blocks ? block + run : blocks;
        for (size_t i = 0; i < count; i++) {
            scan_blocks(&scans[i], at, block, end);
        }
    }
    for (size_t i = 0; at->part->sealed_count < at->part->count && i < count; i++) {
        scan_rows(&scans[i], at);
    }
}

static uint64_t scan_ns(const lk_shape *shape, uint64_t references) {
    enum { WORDS_PER_NS = 12 };
    return references * lk_row_words(shape) * shape->query_codes / WORDS_PER_NS;
}

static bool is_brief(const lk_view *view, uint64_t from, size_t queries) {
    uint64_t references = view->end - from < view->live_count ? view->end - from : view->live_count;
    return queries * scan_ns(&view->shape, references) < BRIEF_NS;
}

static void search_group(const lk_view *view, uint64_t from, lk_query *const *queries,
                         size_t count) {
    const lk_shape *shape = &view->shape;
    uint32_t width = (uint32_t)shape->code_words * 64;
    scan scans[LK_MAX_QUERY_CODES];
    lk_probe probes[LK_MAX_QUERY_CODES];
    for (size_t i = 0; i < count; i++) {
        lk_query *query = queries[i];
        lk_probe *own = &probes[i * shape->query_codes];
        for (size_t code = 0; code < shape->query_codes; code++) {
            lk_probe_init(&own[code], query->codes + code * shape->code_words, shape->code_words);
        }
        scans[i] = (scan){query, own, (query->radius < width ? query->radius : width) + 1};
        lk_nearest_begin(query);
        lower_ceiling(&scans[i]);
    }
    place at = {.kernels = is_brief(view, from, count) ? lk_kernels_brief() : lk_kernels_get(),
                .shape = shape,
                .block_planes = shape->reference_codes * lk_sheet_planes(shape->code_words)};
    for (size_t i = lk_view_seek(view, from); i < view->part_count; i++) {
        at.part = view->parts[i];
        at.first_slot = lk_part_seek(at.part, from);
        if (at.part->live_count > 0 && at.first_slot < at.part->count) {
            scan_part(scans, count, &at);
        }
    }
    for (size_t i = 0; i < count; i++) {
        lk_nearest_end(queries[i]);
    }
}

void lk_view_search(const lk_view *view, uint64_t from, lk_query *const *queries, size_t count) {
    size_t group = LK_MAX_QUERY_CODES / view->shape.query_codes;
    for (size_t done = 0; from < view->end && done < count; done += group) {
        search_group(view, from, queries + done, count - done < group ? count - done : group);
    }
}

uint64_t lk_view_search_ns(const lk_view *view) {
    return scan_ns(&view->shape, view->live_count);
}
