/* A hash map from reference numbers to details and payloads. One thread changes it while any
 * number read. No change can fail, and none holds a reader up for more than a bucket's work. */
#ifndef LOOKALIKE_STORE_RECORD_MAP_H
#define LOOKALIKE_STORE_RECORD_MAP_H

#include "store/store.h"

typedef struct lk_record_map lk_record_map;

/* One block from malloc. */
typedef struct lk_record {
    struct lk_record *next;
    uint64_t number;
    uint32_t payload_size;
    lk_details details;
    uint8_t payload[];
} lk_record;

/* NULL when out of memory. */
lk_record_map *lk_record_map_create(void);

void lk_record_map_destroy(lk_record_map *map);

/* Takes the record, in place of any with the same number. */
void lk_record_map_put(lk_record_map *map, lk_record *record);

/* `last` is included. Takes time for the range or for the whole map, whichever is smaller. */
void lk_record_map_remove(lk_record_map *map, uint64_t first, uint64_t last);

/* Leaves `details` alone if there is no record. False when `payload` cannot grow. */
bool lk_record_map_read(lk_record_map *map, uint64_t number, lk_details *details,
                        lk_buffer *payload);

#endif
