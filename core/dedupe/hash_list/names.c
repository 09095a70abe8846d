#include "dedupe/hash_list/names.h"

#include "dedupe/hash_list/text.h"

#include <lookalike/request.h>

#include <string.h>

enum { LONGEST_NAME = 64 };

/* Words with a space on each side of them, in the form that `fold` gives. */
static const struct {
    const char *words;
    lk_column_name meaning;
} NAMES[] = {
    {" hash hashes hashhex hexhash hex hashvalue imagehash imghash perceptualhash fingerprint ",
     {LK_ROLE_HASH, 0}},
    {" phash phashes phash64 phashhex phashint imagephash ", {LK_ROLE_HASH, LK_ALGORITHM_PHASH}},
    {" pdq pdqhash pdqhex ", {LK_ROLE_HASH, LK_ALGORITHM_PDQ}},
    {" robust robusthash ", {LK_ROLE_HASH, LK_ALGORITHM_ROBUST}},
    {" id ", {LK_ROLE_ID, 0}},
    {" path filepath fullpath imagepath imgpath ", {LK_ROLE_ID, 1}},
    {" file filename imagefile ", {LK_ROLE_ID, 2}},
    {" imageid imgid photoid pictureid fileid key uid uuid ", {LK_ROLE_ID, 3}},
    {" name imagename image img photo picture url imageurl uri ", {LK_ROLE_ID, 4}},
    {" ahash averagehash dhash differencehash whash wavelethash colorhash blockhash md5 sha1 crc "
     "crc64 checksum digest etag xxhash blake3 ",
     {LK_ROLE_OTHER_HASH, 0}},
};

const char *lk_role_name(lk_role role) {
    static const char *const ROLES[LK_ROLES] = {"hash",         "id",        "payload",  "sha256",
                                                "stored_at_ms", "algorithm", "decoding", "sketch",
                                                "quality",      "verdict",   "error"};
    return ROLES[role];
}

/* Writes " name " into LONGEST_NAME + 3 bytes. False if it is too long to be a column's name. */
static bool fold(lk_bytes name, char *folded) {
    name = lk_trim(name);
    if (name.size > LONGEST_NAME) {
        return false;
    }
    *folded++ = ' ';
    for (size_t at = 0; at < name.size; at++) {
        uint8_t byte = name.data[at];
        if (byte != 0 && strchr(" _-#", byte) == NULL) {
            *folded++ = (char)(byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte);
        }
    }
    memcpy(folded, " ", 2);
    return true;
}

bool lk_same_name(lk_bytes name, const char *other) {
    char left[LONGEST_NAME + 3];
    char right[LONGEST_NAME + 3];
    return fold(name, left) && fold(lk_bytes_of(other), right) && strcmp(left, right) == 0;
}

lk_column_name lk_column_name_of(lk_bytes name) {
    char folded[LONGEST_NAME + 3];
    if (!fold(name, folded)) {
        return (lk_column_name){LK_ROLE_UNKNOWN, 0};
    }
    for (size_t i = 0; i < sizeof NAMES / sizeof *NAMES; i++) {
        if (strstr(NAMES[i].words, folded) != NULL) {
            return NAMES[i].meaning;
        }
    }
    for (lk_role role = LK_ROLE_PAYLOAD; role < LK_ROLES; role++) {
        if (lk_same_name(name, lk_role_name(role))) {
            return (lk_column_name){role, 0};
        }
    }
    return (lk_column_name){LK_ROLE_UNKNOWN, 0};
}
