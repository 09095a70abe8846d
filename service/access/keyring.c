#include "service/access/keyring.h"

#include <stdlib.h>
#include <string.h>

/* The slot that has the digest, or the empty one where it belongs. */
static lk_key **slot_for(const lk_keyring *keyring, const lk_digest *digest) {
    size_t at = 0;
    memcpy(&at, digest->bytes, sizeof at);
    for (;; at++) {
        lk_key **slot = &keyring->slots[at & (keyring->slot_count - 1)];
        if (*slot == NULL || lk_digest_equal(&(*slot)->digest, digest)) {
            return slot;
        }
    }
}

static bool count_keys(lk_bytes text, size_t *count, lk_status *status) {
    for (size_t line = 1; text.size > 0; line++) {
        lk_bytes key;
        lk_grant grant;
        if (!lk_grant_parse(lk_take_until(&text, '\n'), &key, &grant, status)) {
            return lk_fail(status, status->code, status->reason, "line %zu: %s", line,
                           status->message);
        }
        *count += key.size > 0;
    }
    return true;
}

static bool make_room(lk_keyring *keyring, size_t count, lk_status *status) {
    keyring->slot_count = 1;
    while (keyring->slot_count < 2 * count) {
        keyring->slot_count *= 2;
    }
    keyring->keys = calloc(count + 1, sizeof(lk_key));
    keyring->slots = calloc(keyring->slot_count, sizeof(lk_key *));
    return (keyring->keys != NULL && keyring->slots != NULL) || lk_fail_memory(status);
}

static bool add_key(lk_keyring *keyring, lk_key key, lk_status *status) {
    lk_key **slot = slot_for(keyring, &key.digest);
    if (*slot != NULL) {
        return lk_fail(status, LK_INVALID_ARGUMENT, "bad_keys_file",
                       "line %zu: it has the same key as line %zu", key.line, (*slot)->line);
    }
    lk_bytes *collections = &key.grant.collections;
    collections->data = (uint8_t *)strndup((const char *)collections->data, collections->size);
    if (collections->data == NULL) {
        return lk_fail_memory(status);
    }
    *slot = &keyring->keys[keyring->count++];
    **slot = key;
    return true;
}

static bool add_keys(lk_keyring *keyring, lk_bytes text, const lk_digest *salt, lk_status *status) {
    bool added = true;
    for (lk_key key = {.line = 1}; added && text.size > 0; key.line++) {
        lk_bytes secret;
        added = lk_grant_parse(lk_take_until(&text, '\n'), &secret, &key.grant, status);
        if (added && secret.size > 0) {
            key.digest = lk_digest_of(salt, secret);
            added = add_key(keyring, key, status);
        }
    }
    return added;
}

lk_keyring *lk_keyring_parse(lk_bytes text, const lk_digest *salt, lk_status *status) {
    lk_keyring *keyring = calloc(1, sizeof *keyring);
    if (keyring == NULL) {
        lk_fail_memory(status);
        return NULL;
    }
    size_t count = 0;
    if (!count_keys(text, &count, status) || !make_room(keyring, count, status) ||
        !add_keys(keyring, text, salt, status)) {
        lk_keyring_free(keyring);
        return NULL;
    }
    return keyring;
}

const lk_key *lk_keyring_find(const lk_keyring *keyring, const lk_digest *digest) {
    return keyring != NULL ? *slot_for(keyring, digest) : NULL;
}

void lk_keyring_free(lk_keyring *keyring) {
    if (keyring == NULL) {
        return;
    }
    for (size_t i = 0; i < keyring->count; i++) {
        free((void *)keyring->keys[i].grant.collections.data);
    }
    free(keyring->keys);
    free(keyring->slots);
    free(keyring);
}
