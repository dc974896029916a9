// A CPU's vector lanes, as wide as the instruction set that this is compiled for.
#pragma once
#include <cstring>
#include <type_traits>
#include <utility>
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

template <int HALF, class T, int... I> INLINE T interleaved(T a, T b, std::integer_sequence<int, I...>) {
    constexpr int count = sizeof...(I);
    return __builtin_shufflevector(a, b, (HALF * count / 2 + I / 2 + I % 2 * count)...);
}

// Transposes a square of figures, between a snapshot in each vector and one in each lane.
template <class Real> INLINE void transpose(Vector<Real> *rows) {
    constexpr int count = LANES<Real>;
    constexpr auto lanes = std::make_integer_sequence<int, count>();
#pragma GCC unroll 4
    for (int round = 1; round < count; round *= 2) {
        Vector<Real> next[count];
#pragma GCC unroll 16
        for (int i = 0; i < count / 2; i++) {
            next[2 * i] = interleaved<0>(rows[i], rows[i + count / 2], lanes);
            next[2 * i + 1] = interleaved<1>(rows[i], rows[i + count / 2], lanes);
        }
#pragma GCC unroll 16
        for (int i = 0; i < count; i++) rows[i] = next[i];
    }
}

// A square takes a little of many rows, which the processor would not think of fetching ahead.
template <int FOR_WRITING> INLINE void fetch(const void *start, long bytes) {
    for (long offset = 0; offset < bytes; offset += 64) __builtin_prefetch((const char *)start + offset, FOR_WRITING, 2);
}

// From `count` rows of a table into lanes. Spare lanes repeat the last row, and `lanes` has room for whole squares.
template <class Real, class Stored>
void rows_to_lanes(const Stored *rows, long step, int count, int columns, Vector<Real> *lanes) {
    constexpr int width = LANES<Real>;
    fetch<0>(rows, count * step * sizeof(Stored));
    for (int first = 0; first < columns; first += width) {
        Vector<Real> square[width];
#pragma GCC unroll 16
        for (int row = 0; row < width; row++) {
            const Stored *from = rows + (row < count ? row : count - 1) * step + first;
            typename VectorOf<Stored, width>::Type stored = {};
            if (first + width <= columns) std::memcpy(&stored, from, sizeof stored);
            else std::memcpy(&stored, from, (columns - first) * sizeof(Stored));
            square[row] = __builtin_convertvector(stored, Vector<Real>);
        }
        transpose<Real>(square);
        std::memcpy(lanes + first, square, sizeof square);
    }
}

// And back.
template <class Real, class Stored> void lanes_to_rows(const Vector<Real> *lanes, int count, int columns, Stored *rows) {
    constexpr int width = LANES<Real>;
    fetch<1>(rows, (long)count * columns * sizeof(Stored));
    for (int first = 0; first < columns; first += width) {
        Vector<Real> square[width];
        std::memcpy(square, lanes + first, sizeof square);
        transpose<Real>(square);
#pragma GCC unroll 16
        for (int row = 0; row < width; row++) {
            if (row >= count) break;
            auto stored = __builtin_convertvector(square[row], typename VectorOf<Stored, width>::Type);
            Stored *to = rows + (long)row * columns + first;
            if (first + width <= columns) std::memcpy(to, &stored, sizeof stored);
            else std::memcpy(to, &stored, (columns - first) * sizeof(Stored));
        }
    }
}
