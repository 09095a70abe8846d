/* The vectors that the tests of every language read. vectors/README.md defines them. */
#include <lookalike/hash.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum { SEED, WIDTH, HEIGHT, CHANNELS, CELL, CONTRAST, RECIPE_COUNT, HEADER_BYTES = 32 };

static const char COLUMNS[] = "seed\twidth\theight\tchannels\tcell\tcontrast\tsha256\tphash\t"
                              "phash_quality\tpdq\tpdq_quality\trobust\trobust_quality\n";

static const char *next_field(char **rest) {
    const char *field = strsep(rest, "\t\n");
    assert_non_null(field);
    return field != NULL ? field : "";
}

static uint64_t random_byte(uint64_t seed, uint64_t n) {
    uint64_t z = seed + (n + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    return (z ^ z >> 27) * 0x94d049bb133111eb >> 56;
}

static void draw(const uint64_t *recipe, uint8_t *samples, size_t count) {
    uint64_t channels = recipe[CHANNELS];
    for (size_t place = 0; place < count; place++) {
        uint64_t x = place / channels % recipe[WIDTH] / recipe[CELL];
        uint64_t y = place / channels / recipe[WIDTH] / recipe[CELL];
        uint64_t cell = (y * recipe[WIDTH] + x) * channels + place % channels;
        uint64_t sum =
            3 * random_byte(recipe[SEED], 2 * cell) + random_byte(recipe[SEED], 2 * place + 1);
        samples[place] = (uint8_t)(sum * recipe[CONTRAST] / 1020);
    }
}

static void expect_digest(lk_bytes samples, const char *expected) {
    uint8_t digest[LK_SHA256_BYTES];
    char digits[2 * LK_SHA256_BYTES + 1];
    lk_digest(samples, digest);
    for (size_t i = 0; i < LK_SHA256_BYTES; i++) {
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    }
    assert_string_equal(digits, expected);
}

static void expect_hash(lk_hash_options options, lk_picture picture, const char *hash,
                        const char *quality) {
    lk_hashed hashed;
    lk_status status = {0};
    assert_true(lk_hash_picture(&options, picture, &hashed, &status));
    assert_string_equal(hashed.hash, hash);
    assert_int_equal(hashed.quality, strtoul(quality, NULL, 10));
}

static void check_row(char *rest) {
    uint64_t recipe[RECIPE_COUNT];
    for (size_t i = 0; i < RECIPE_COUNT; i++) {
        recipe[i] = strtoull(next_field(&rest), NULL, 10);
    }
    size_t count = recipe[WIDTH] * recipe[HEIGHT] * recipe[CHANNELS];
    uint8_t *file = test_malloc(HEADER_BYTES + count);
    size_t header =
        (size_t)snprintf((char *)file, HEADER_BYTES, "P%d %d %d 255\n",
                         recipe[CHANNELS] == 1 ? 5 : 6, (int)recipe[WIDTH], (int)recipe[HEIGHT]);
    draw(recipe, file + header, count);
    lk_picture thumbnail = {LK_PICTURE_THUMBNAIL, {file + header, count}};
    lk_picture image = {LK_PICTURE_IMAGE, {file, header + count}};
    expect_digest(thumbnail.bytes, next_field(&rest));

    for (uint32_t algorithm = LK_ALGORITHM_PHASH; algorithm <= LK_ALGORITHM_ROBUST; algorithm++) {
        const char *hash = next_field(&rest);
        const char *quality = next_field(&rest);
        for (uint32_t way = LK_DECODING_DISPLAYED; way <= LK_DECODING_COMPATIBLE; way++) {
            expect_hash((lk_hash_options){.algorithm = algorithm, .decoding = way}, image, hash,
                        quality);
        }
        if (recipe[WIDTH] == 64 && count == LK_THUMBNAIL_BYTES) {
            expect_hash((lk_hash_options){.algorithm = algorithm}, thumbnail, hash, quality);
        }
    }
    test_free(file);
}

static void every_vector_gives_its_hashes(void **state) {
    (void)state;
    FILE *vectors = fopen(LOOKALIKE_VECTORS, "r");
    assert_non_null(vectors);
    char line[4096];
    assert_non_null(fgets(line, sizeof line, vectors));
    assert_string_equal(line, COLUMNS);
    size_t rows = 0;
    for (; fgets(line, sizeof line, vectors) != NULL; rows++) {
        check_row(line);
    }
    fclose(vectors);
    assert_true(rows >= 16);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_vector_gives_its_hashes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
