/* Arithmetic on a tile of snapshots. Each snapshot has a lane of its own, and no result depends on another lane. */
#pragma once
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define LANES 16
#define PANEL 6
#define PREFETCH_FLOATS 512
#define PI 3.14159265358979f
#define TINY 1e-30f

typedef intptr_t Count;
typedef float Row[LANES];

#define EACH(i, count) for (Count i = 0; i < (count); i++)
#define UNROLLED(j) _Pragma("GCC unroll 6") for (int j = 0; j < PANEL; j++)
#define LANEWISE _Pragma("omp simd") for (int l = 0; l < LANES; l++)

/* An affine map, cut into panels of PANEL outputs. A panel holds only its span of inputs, which halves a triangle. */
typedef struct {
    Count inputs, outputs;
    const float *weights; /* For each panel (1 + span, PANEL), the offsets first */
    const Count *spans;   /* (panels, 2) */
} Map;

typedef float Half __attribute__((vector_size(sizeof(Row) / 2), aligned(4), may_alias));

/* `out = in @ map`. If `only` is given, the inputs that it does not list count as zero and are never read. */
__attribute__((always_inline)) static inline void multiply(const Map *map, Row *in, const Count *only, Count listed,
                                                           Row *out) {
    const float *panel = map->weights;
    Count outputs = map->outputs;
    for (Count first = 0; first < outputs; first += PANEL) {
        Count from = map->spans[2 * first / PANEL], to = map->spans[2 * first / PANEL + 1];
        Half low[PANEL], high[PANEL];
        UNROLLED(j) low[j] = high[j] = (Half){0};
        for (Count at = only ? 0 : from, end = only ? listed : to; at < end; at++) {
            Count i = only ? only[at] : at;
            if (only && (i < from || i >= to)) continue;
            const float *weights = panel + (1 + i - from) * PANEL;
            __builtin_prefetch(weights + PREFETCH_FLOATS);
            Half of_low = ((Half *)in[i])[0], of_high = ((Half *)in[i])[1];
            UNROLLED(j) low[j] += of_low * weights[j], high[j] += of_high * weights[j];
        }
        /* The offset comes last, or each small term would be rounded to its size. */
        UNROLLED(j) if (first + j < outputs) {
            ((Half *)out[first + j])[0] = low[j] + panel[j];
            ((Half *)out[first + j])[1] = high[j] + panel[j];
        }
        panel += (1 + to - from) * PANEL;
    }
}

/* Not inlined, so that the twelve sums have the registers to themselves. */
__attribute__((noinline)) static void product(const Map *map, Row *in, Row *out) { multiply(map, in, NULL, 0, out); }

__attribute__((noinline, nonnull)) static void product_of(const Map *map, Row *in, const Count *only, Count listed,
                                                          Row *out) {
    multiply(map, in, only, listed, out);
}

/* Where (a, b) is in a packed lower triangle. */
static inline Count pair(Count a, Count b) { return a > b ? a * (a + 1) / 2 + b : b * (b + 1) / 2 + a; }

/* Invert a packed positive definite matrix in place, by the sweep operator. It becomes NaN if it is not definite. */
static inline void invert(Row *matrix, Count size, Row *column) {
    EACH(k, size) {
        Row pivot;
        EACH(a, size) memcpy(column[a], matrix[pair(a, k)], sizeof(Row));
        LANEWISE pivot[l] = column[k][l] > 0 ? 1 / column[k][l] : NAN;
        EACH(a, size) {
            Row ratio, *row = matrix + pair(a, 0);
            LANEWISE ratio[l] = column[a][l] * pivot[l];
            EACH(b, a + 1) LANEWISE row[b][l] -= ratio[l] * column[b][l];
        }
        EACH(a, size) LANEWISE matrix[pair(a, k)][l] = column[a][l] * pivot[l];
        LANEWISE matrix[pair(k, k)][l] = -pivot[l];
    }
    EACH(at, pair(size, 0)) LANEWISE matrix[at][l] = -matrix[at][l];
}

/* The library's versions of these do not vectorise. The series give NaN beyond the range in which they are exact. */
static inline float square(float x) { return x * x; }
static inline float larger(float x, float y) { return x > y ? x : y; }
static inline float smaller(float x, float y) { return x < y ? x : y; }

static inline float wrapped(float rad) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: a sum with it keeps no fraction */
    return rad - 2 * PI * ((rad * (0.5f / PI) + rounder) - rounder);
}

static inline float cosine(float rad) {
    float s = rad * rad;
    return s < 0.5f ? 1 + s * (-1 / 2.f + s * (1 / 24.f + s * (-1 / 720.f + s * (1 / 40320.f)))) : NAN;
}

static inline float sine(float rad) {
    float s = rad * rad;
    return rad * (1 + s * (-1 / 6.f + s * (1 / 120.f + s * (-1 / 5040.f + s * (1 / 362880.f)))));
}

/* From the tangent of half the angle. */
static inline float angle(float real, float imag, float magnitude) {
    float t = imag / (magnitude + real), s = t * t;
    float series = 1 + s * (-1 / 3.f + s * (1 / 5.f + s * (-1 / 7.f + s * (1 / 9.f + s * (-1 / 11.f)))));
    return s < 0.125f ? 2 * t * series : NAN;
}
