// A CPU's vector lanes, as wide as the instruction set that this is compiled for.
#pragma once
#ifdef __x86_64__
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#elif defined(__AVX2__)
constexpr int VECTOR_BYTES = 32;
#else
constexpr int VECTOR_BYTES = 16;
#endif

template <class Real, int COUNT> struct VectorOf {
    typedef Real Type __attribute__((vector_size(COUNT * sizeof(Real))));
};
template <class Real> constexpr int LANES = VECTOR_BYTES / sizeof(Real);
template <class Real> using Vector = typename VectorOf<Real, LANES<Real>>::Type;

template <class T> INLINE T square_root(T x) {
    for (unsigned lane = 0; lane < sizeof(x) / sizeof(x[0]); lane++)
        x[lane] = sizeof(x[0]) == sizeof(float) ? __builtin_sqrtf(x[lane]) : __builtin_sqrt(x[lane]);
    return x;
}

template <class T> OUTLINE T logarithm(T x) {
    for (unsigned lane = 0; lane < sizeof(x) / sizeof(x[0]); lane++) x[lane] = __builtin_log(x[lane]);
    return x;
}

template <class Mask> INLINE bool any_lane(Mask mask) {
#if defined(__AVX512F__)
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__)
    return !_mm256_testz_si256((__m256i)mask, (__m256i)mask);
#else
    auto halves = (typename VectorOf<long long, 2>::Type)mask;
    return halves[0] | halves[1];
#endif
}

// One half of the lanes of `a` and of `b`, in turns. It calls itself until `I` has counted the lanes.
template <int HALF, class T, int... I> INLINE T interleaved(T a, T b) {
    constexpr int count = sizeof...(I);
    if constexpr (count < sizeof(a) / sizeof(a[0])) return interleaved<HALF, T, I..., count>(a, b);
#ifdef __clang__
    else return __builtin_shufflevector(a, b, (HALF * count / 2 + I / 2 + I % 2 * count)...);
#else
    else return __builtin_shuffle(a, b, decltype(a < b){(HALF * count / 2 + I / 2 + I % 2 * count)...});
#endif
}

// Transposes a square of figures, between a snapshot in each vector and one in each lane.
template <class Real> INLINE void transpose(Vector<Real> *rows) {
    constexpr int count = LANES<Real>;
#pragma GCC unroll 4
    for (int round = 1; round < count; round *= 2) {
        Vector<Real> next[count];
#pragma GCC unroll 16
        for (int i = 0; i < count / 2; i++) {
            next[2 * i] = interleaved<0>(rows[i], rows[i + count / 2]);
            next[2 * i + 1] = interleaved<1>(rows[i], rows[i + count / 2]);
        }
#pragma GCC unroll 16
        for (int i = 0; i < count; i++) rows[i] = next[i];
    }
}

// For memory that the processor would not think of fetching ahead, as when a square takes a little of many rows.
template <int FOR_WRITING> INLINE void fetch(const void *start, Word bytes) {
    for (Word offset = 0; offset < bytes; offset += 64) __builtin_prefetch((const char *)start + offset, FOR_WRITING, 2);
}

// From `count` rows of a table into lanes. Spare lanes repeat the last row, and `lanes` has room for whole squares.
template <class Real, class Stored>
void rows_to_lanes(const Stored *rows, Word step, int count, int columns, Vector<Real> *lanes) {
    constexpr int width = LANES<Real>;
    fetch<0>(rows, count * step * sizeof(Stored));
    for (int first = 0; first < columns; first += width) {
        Vector<Real> square[width];
#pragma GCC unroll 16
        for (int row = 0; row < width; row++) {
            const Stored *from = rows + (row < count ? row : count - 1) * step + first;
            typename VectorOf<Stored, width>::Type stored = {};
            if (first + width <= columns) __builtin_memcpy(&stored, from, sizeof stored);
            else __builtin_memcpy(&stored, from, (columns - first) * sizeof(Stored));
            square[row] = __builtin_convertvector(stored, Vector<Real>);
        }
        transpose<Real>(square);
        __builtin_memcpy(lanes + first, square, sizeof square);
    }
}

// And back.
template <class Real, class Stored> void lanes_to_rows(const Vector<Real> *lanes, int count, int columns, Stored *rows) {
    constexpr int width = LANES<Real>;
    fetch<1>(rows, (Word)count * columns * sizeof(Stored));
    for (int first = 0; first < columns; first += width) {
        Vector<Real> square[width];
        __builtin_memcpy(square, lanes + first, sizeof square);
        transpose<Real>(square);
#pragma GCC unroll 16
        for (int row = 0; row < width; row++) {
            if (row >= count) break;
            auto stored = __builtin_convertvector(square[row], typename VectorOf<Stored, width>::Type);
            Stored *to = rows + (Word)row * columns + first;
            if (first + width <= columns) __builtin_memcpy(to, &stored, sizeof stored);
            else __builtin_memcpy(to, &stored, (columns - first) * sizeof(Stored));
        }
    }
}
