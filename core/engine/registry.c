#include "engine/registry.h"

#include <stdlib.h>
#include <string.h>

static lk_collection **entries(const lk_registry *registry) {
    return (lk_collection **)registry->collections.data;
}

static size_t entry_count(const lk_registry *registry) {
    return registry->collections.size / sizeof(lk_collection *);
}

bool lk_registry_init(lk_registry *registry, lk_status *status) {
    pthread_mutex_init(&registry->lock, NULL);
    registry->keys = calloc(LK_STORE_KEY_LIMIT / 64, sizeof(uint64_t));
    return registry->keys != NULL || lk_fail_memory(status);
}

void lk_registry_release(lk_registry *registry) {
    for (size_t i = 0; i < entry_count(registry); i++) {
        lk_collection_release(entries(registry)[i]);
    }
    lk_buffer_release(&registry->collections);
    free(registry->keys);
    pthread_mutex_destroy(&registry->lock);
}

static bool comes_before(lk_bytes left, lk_bytes right) {
    size_t shared = left.size < right.size ? left.size : right.size;
    int order = shared > 0 ? memcmp(left.data, right.data, shared) : 0;
    return order != 0 ? order < 0 : left.size < right.size;
}

/* Sets `at` to where the name is or would go, and returns whether it is there. */
static bool seek(const lk_registry *registry, lk_bytes name, size_t *at) {
    size_t low = 0;
    size_t high = entry_count(registry);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (comes_before(entries(registry)[middle]->name, name)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    *at = low;
    return low < entry_count(registry) && lk_bytes_equal(entries(registry)[low]->name, name);
}

lk_collection *lk_registry_find(lk_registry *registry, lk_bytes name) {
    size_t at = 0;
    pthread_mutex_lock(&registry->lock);
    lk_collection *found =
        seek(registry, name, &at) ? lk_collection_retain(entries(registry)[at]) : NULL;
    pthread_mutex_unlock(&registry->lock);
    return found;
}

lk_collection *lk_registry_next(lk_registry *registry, lk_bytes name) {
    size_t at = 0;
    pthread_mutex_lock(&registry->lock);
    if (seek(registry, name, &at)) {
        at++;
    }
    lk_collection *found =
        at < entry_count(registry) ? lk_collection_retain(entries(registry)[at]) : NULL;
    pthread_mutex_unlock(&registry->lock);
    return found;
}

static uint64_t key_bit(uint32_t key) {
    return UINT64_C(1) << (key % 64);
}

void lk_registry_set_key(lk_registry *registry, uint32_t key, bool in_use) {
    if (((registry->keys[key / 64] & key_bit(key)) != 0) != in_use) {
        registry->keys[key / 64] ^= key_bit(key);
        registry->key_count = in_use ? registry->key_count + 1 : registry->key_count - 1;
    }
}

bool lk_registry_reserve(lk_registry *registry, uint32_t *key, lk_status *status) {
    if (registry->key_count + 1 >= LK_STORE_KEY_LIMIT) {
        return lk_fail(status, LK_RESOURCE_EXHAUSTED, "too_many_collections",
                       "there are already %zu collections, which is the most", registry->key_count);
    }
    pthread_mutex_lock(&registry->lock);
    bool has_room = lk_buffer_extend(&registry->collections, sizeof(lk_collection *)) != NULL;
    registry->collections.size -= has_room ? sizeof(lk_collection *) : 0;
    pthread_mutex_unlock(&registry->lock);
    *key = registry->last_key;
    do {
        *key = *key % (LK_STORE_KEY_LIMIT - 1) + 1;
    } while (registry->keys[*key / 64] & key_bit(*key));
    return has_room || lk_fail_memory(status);
}

/* Under the lock, so that the name is never missing while it is being replaced. */
static lk_collection *take_out(lk_registry *registry, lk_bytes name, size_t *at) {
    if (!seek(registry, name, at)) {
        return NULL;
    }
    lk_collection **place = &entries(registry)[*at];
    lk_collection *collection = *place;
    registry->collections.size -= sizeof(lk_collection *);
    memmove(place, place + 1, (entry_count(registry) - *at) * sizeof(lk_collection *));
    lk_registry_set_key(registry, collection->key, false);
    return collection;
}

void lk_registry_add(lk_registry *registry, lk_collection *collection) {
    size_t at = 0;
    collection->serial = ++registry->last_serial;
    registry->last_key = collection->key;
    pthread_mutex_lock(&registry->lock);
    lk_collection *replaced = take_out(registry, collection->name, &at);
    lk_collection **place = &entries(registry)[at];
    memmove(place + 1, place, (entry_count(registry) - at) * sizeof(lk_collection *));
    *place = collection;
    registry->collections.size += sizeof(lk_collection *);
    lk_registry_set_key(registry, collection->key, true);
    pthread_mutex_unlock(&registry->lock);
    lk_collection_release(replaced);
}

void lk_registry_remove(lk_registry *registry, lk_bytes name) {
    size_t at = 0;
    pthread_mutex_lock(&registry->lock);
    lk_collection *removed = take_out(registry, name, &at);
    pthread_mutex_unlock(&registry->lock);
    lk_collection_release(removed);
}
