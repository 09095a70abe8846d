#include "verify/places.h"

#include <math.h>
#include <stdlib.h>

bool lk_change_map_begin(lk_change_map *map, size_t width, size_t height, lk_status *status) {
    *map = (lk_change_map){.cells = calloc(width * height, 1), .width = width, .height = height};
    return map->cells != NULL || lk_fail_memory(status);
}

void lk_change_map_release(lk_change_map *map) {
    free(map->cells);
    *map = (lk_change_map){0};
}

static uint32_t pixel_at(float share, uint32_t length) {
    return (uint32_t)lrintf(fminf(fmaxf(share, 0), 1) * (float)length);
}

lk_area lk_area_of(const float *box, uint32_t width, uint32_t height) {
    uint32_t left = pixel_at(box[0], width);
    uint32_t top = pixel_at(box[1], height);
    return (lk_area){left, top, pixel_at(box[2], width) - left, pixel_at(box[3], height) - top};
}

/* A flood fill. Each cell enters the queue once, over all the places of a map. */
typedef struct flood {
    const lk_change_map *map;
    size_t reach;
    uint8_t *waiting;
    uint32_t *queue;
} flood;

static size_t fill_from(const flood *self, size_t start, float *box) {
    const lk_change_map *map = self->map;
    size_t count = 1;
    self->queue[0] = (uint32_t)start;
    self->waiting[start] = 0;
    for (size_t next = 0; next < count; next++) {
        size_t at[2] = {self->queue[next] % map->width, self->queue[next] / map->width};
        for (size_t axis = 0; axis < 2; axis++) {
            float corner = map->origin[axis] + (float)at[axis] * map->cell[axis];
            box[axis] = fminf(box[axis], corner);
            box[axis + 2] = fmaxf(box[axis + 2], corner + map->cell[axis]);
        }
        size_t left = at[0] > self->reach ? at[0] - self->reach : 0;
        for (size_t y = at[1] - (at[1] > 0); y <= at[1] + 1 && y < map->height; y++) {
            for (size_t x = left; x <= at[0] + self->reach && x < map->width; x++) {
                if (self->waiting[y * map->width + x]) {
                    self->waiting[y * map->width + x] = 0;
                    self->queue[count++] = (uint32_t)(y * map->width + x);
                }
            }
        }
    }
    return count;
}

static void add_place(lk_places *places, size_t size, lk_area area) {
    size_t slot = places->count < LK_MAX_AREAS ? places->count : LK_MAX_AREAS;
    for (; slot > 0 && places->sizes[slot - 1] < size; slot--) {
        if (slot < LK_MAX_AREAS) {
            places->sizes[slot] = places->sizes[slot - 1];
            places->areas[slot] = places->areas[slot - 1];
        }
    }
    if (slot < LK_MAX_AREAS) {
        places->sizes[slot] = size;
        places->areas[slot] = area;
    }
    places->count++;
    places->cell_count += size;
}

bool lk_find_places(const lk_change_map *map, uint8_t kind, uint32_t width, uint32_t height,
                    lk_places *places, lk_status *status) {
    enum { LEAST_REACH = 3, MOST_REACH = 16, WIDTHS_TO_A_GAP = 20 };
    size_t count = map->width * map->height;
    size_t reach = map->width / WIDTHS_TO_A_GAP;
    reach = reach < LEAST_REACH ? LEAST_REACH : reach > MOST_REACH ? MOST_REACH : reach;
    flood self = {map, reach, NULL, malloc(count * (sizeof(uint32_t) + 1))};
    *places = (lk_places){0};
    if (self.queue == NULL) {
        return lk_fail_memory(status);
    }
    self.waiting = (uint8_t *)(self.queue + count);
    for (size_t i = 0; i < count; i++) {
        self.waiting[i] = map->cells[i] & kind;
    }
    for (size_t i = 0; i < count; i++) {
        if (self.waiting[i]) {
            float box[4] = {1, 1, 0, 0};
            size_t size = fill_from(&self, i, box);
            add_place(places, size, lk_area_of(box, width, height));
        }
    }
    free(self.queue);
    return true;
}
