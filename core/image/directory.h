/* Image file directories: the lists of tags that TIFF, EXIF and MPF are made of. */
#ifndef LOOKALIKE_IMAGE_DIRECTORY_H
#define LOOKALIKE_IMAGE_DIRECTORY_H

#include <lookalike/bytes.h>

typedef struct lk_directory {
    /* From the TIFF header on, which is where offsets count from. */
    lk_bytes tiff;
    bool big_endian;
    /* BigTIFF. */
    bool wide;
    uint64_t at;
    /* The entries that lie within `tiff`: none if the directory is missing. */
    uint64_t count;
    /* Whether all of it lies within `tiff`. If so, `next` is the next one's place, or 0. */
    bool whole;
    uint64_t next;
} lk_directory;

typedef enum lk_tag_type {
    LK_TAG_SHORT = 3,
    LK_TAG_LONG = 4,
    LK_TAG_RATIONAL = 5,
    LK_TAG_SIGNED_RATIONAL = 10,
} lk_tag_type;

typedef struct lk_tag {
    uint32_t id;
    uint32_t type;
    /* Of one number. A rational is two numbers. */
    uint32_t number_bytes;
    bool big_endian;
    /* Empty if the tag is missing, of an unknown type, or lies past the end. */
    lk_bytes value;
} lk_tag;

lk_directory lk_directory_first(lk_bytes tiff);

/* The same for an EXIF block, with or without its "Exif" prefix. */
lk_directory lk_directory_of_exif(lk_bytes exif);

/* Another directory of the same file. */
lk_directory lk_directory_at(const lk_directory *other, uint64_t at);

lk_tag lk_directory_tag(const lk_directory *directory, uint64_t index);
lk_tag lk_directory_find(const lk_directory *directory, uint32_t id);

/* 0 if the tag has no such number. */
uint64_t lk_tag_number(lk_tag tag, size_t index);

#endif
