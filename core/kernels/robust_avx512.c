/* The robust hash's kernels with AVX-512. */
#include "kernels/internal.h"

#include <immintrin.h>

#define LK_MAP_WIDTH 16
#define LK_MAP_SIGNS(lanes) _mm512_movepi32_mask((__m512i)(lanes))
#include "kernels/alignment_template.h"
#include "kernels/window_template.h"

/* The population count of each byte, by a nibble look-up. */
LK_INLINE __m512i count_ones(__m512i bytes) {
    const __m512i counts =
        _mm512_broadcast_i32x4(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
    const __m512i nibble = _mm512_set1_epi8(0xf);
    return _mm512_add_epi8(_mm512_shuffle_epi8(counts, bytes & nibble),
                           _mm512_shuffle_epi8(counts, _mm512_srli_epi16(bytes, 4) & nibble));
}

static uint32_t mark_near_codes(const lk_weighted_code *code, const uint64_t (*others)[2],
                                uint32_t most_weight) {
    const __m512i even = _mm512_setr_epi64(0, 2, 4, 6, 8, 10, 12, 14);
    __m512i first = _mm512_loadu_si512(others);
    __m512i second = _mm512_loadu_si512(others + 4);
    __m512i counts = _mm512_setzero_si512();
    LK_UNROLL
    for (long long half = 0; half < 2; half++) {
        __m512i differing =
            _mm512_permutex2var_epi64(first, even + half, second) ^ (long long)code->bits[half];
        counts += count_ones(differing & (long long)code->strong[half]) +
                  count_ones(differing & (long long)code->stronger[half]);
    }
    return _mm512_cmple_epu64_mask(_mm512_sad_epu8(counts, _mm512_setzero_si512()),
                                   _mm512_set1_epi64(most_weight));
}

/* The prefilter takes sixteen references at a time. The gather bounds its speed. */

/* Sixteen words, in halves. */
typedef struct halves {
    __m512i low;
    __m512i high;
} halves;

LK_INLINE halves load_words(const uint64_t *words) {
    const __m512i even =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    __m512i first = _mm512_load_si512(words);
    __m512i second = _mm512_load_si512(words + 8);
    return (halves){_mm512_permutex2var_epi32(first, even, second),
                    _mm512_permutex2var_epi32(first, even | _mm512_set1_epi32(1), second)};
}

LK_INLINE uint64_t find_listed(halves words, const uint64_t *keys) {
    __m512i places = _mm512_srli_epi32(words.low & _mm512_set1_epi32((1 << LK_KEY_BITS) - 1), 5);
    __m512i bits = _mm512_rorv_epi32(_mm512_i32gather_epi32(places, keys, 4), words.low);
    return _mm512_test_epi32_mask(bits, _mm512_set1_epi32(1));
}

LK_INLINE uint64_t find_near(halves words, uint64_t word, uint32_t radius) {
    __m512i low =
        _mm512_srli_epi32(words.low ^ _mm512_set1_epi32((int)(uint32_t)word), LK_KEY_BITS);
    __m512i high = words.high ^ _mm512_set1_epi32((int)(uint32_t)(word >> 32));
    __m512i apart = _mm512_add_epi8(count_ones(low), count_ones(high));
    apart =
        _mm512_madd_epi16(_mm512_maddubs_epi16(apart, _mm512_set1_epi8(1)), _mm512_set1_epi16(1));
    return _mm512_cmple_epi32_mask(apart, _mm512_set1_epi32((int)radius));
}

static size_t prefilter_columns(const lk_columns *block, const lk_columns *next, size_t from,
                                size_t end, const lk_word_prefilter *prefilter, uint16_t *lanes) {
    lk_passed passed = {0};
    for (size_t lane = from / 16 * 16; lane < end; lane += 16) {
        __builtin_prefetch(&next->first[lane]);
        __builtin_prefetch(&next->first[lane + 8]);
        halves words = load_words(&block->first[lane]);
        uint64_t found = 0;
        for (size_t i = 0; i < prefilter->count; i++) {
            found |= find_near(words, prefilter->words[i], prefilter->radius);
        }
        passed.near[lane / 64] |= found << lane % 64;
        passed.listed[lane / 64] |= find_listed(words, prefilter->keys) << lane % 64;
    }
    return lk_list_passed(&passed, block, from, end, lanes);
}

void lk_use_robust_avx512(lk_kernels *kernels) {
    use_window_kernels(kernels);
    use_alignment_kernels(kernels);
    kernels->mark_near_codes = mark_near_codes;
    kernels->prefilter_columns = prefilter_columns;
}
