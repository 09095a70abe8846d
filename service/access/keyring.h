/* The keys of one reading of the keys file.
 *
 * A key is kept only as a digest, salted with a secret that each process draws afresh. No caller
 * can work out the digest of a guess, so the path that a look-up takes says nothing of any key. */
#ifndef LOOKALIKE_SERVICE_ACCESS_KEYRING_H
#define LOOKALIKE_SERVICE_ACCESS_KEYRING_H

#include "service/access/access.h"
#include "service/access/digest.h"
#include "service/access/grant.h"

typedef struct lk_key {
    lk_digest digest;
    /* Owns its collections. */
    lk_grant grant;
    size_t line;
    /* Left for the keyring's owner to set. */
    lk_caller *caller;
} lk_key;

typedef struct lk_keyring {
    lk_key *keys;
    size_t count;
    /* A hash table, at most half full, whose size is a power of two. */
    lk_key **slots;
    size_t slot_count;
} lk_keyring;

/* An error begins with the number of the line. */
lk_keyring *lk_keyring_parse(lk_bytes text, const lk_digest *salt, lk_status *status);

/* Both accept a NULL keyring. */
const lk_key *lk_keyring_find(const lk_keyring *keyring, const lk_digest *digest);
void lk_keyring_free(lk_keyring *keyring);

#endif
