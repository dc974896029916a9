// Small linear algebra on lanes. A lane is one snapshot: `T` is a vector on a CPU, and one number in a CUDA thread.
#pragma once

using Word = long long;  // 64 bits on Windows too

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#define OUTLINE __device__ __noinline__
#define UNROLL _Pragma("unroll")
#include "warp.h"
#else
#define INLINE inline __attribute__((always_inline))
#define OUTLINE __attribute__((noinline))
#define UNROLL _Pragma("GCC unroll 16")
#include "lanes.h"
#endif

template <class T> INLINE T square(T x) { return x * x; }
template <class T> INLINE T larger(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T absolute(T x) { return larger(x, -x); }

// A phasor, or any two figures such as P and Q.
template <class T> struct Pair {
    T x, y;
    INLINE T &operator[](int i) { return i ? y : x; }
    INLINE Pair operator+(Pair o) const { return {x + o.x, y + o.y}; }
    INLINE Pair operator-(Pair o) const { return {x - o.x, y - o.y}; }
    template <class S> INLINE Pair operator*(S k) const { return {x * k, y * k}; }
    template <class S> INLINE T dot(Pair<S> o) const { return x * o.x + y * o.y; }
    template <class S> INLINE Pair times(Pair<S> o) const { return {x * o.x - y * o.y, x * o.y + y * o.x}; }
    INLINE Pair conj() const { return {x, -y}; }
    INLINE Pair turned() const { return {-y, x}; }
    INLINE T norm() const { return x * x + y * y; }
};
template <class M, class T> INLINE Pair<T> choose(M mask, Pair<T> a, Pair<T> b) {
    return {mask ? a.x : b.x, mask ? a.y : b.y};
}

// A real 2 x 2 matrix, by rows.
template <class T> struct Matrix {
    T a, b, c, d;
    // Figure by figure, since a compiler would copy a whole block in pieces narrower than a vector.
    INLINE void operator=(const Matrix &o) { a = o.a, b = o.b, c = o.c, d = o.d; }
    INLINE Matrix operator+(Matrix o) const { return {a + o.a, b + o.b, c + o.c, d + o.d}; }
    INLINE Matrix operator-(Matrix o) const { return {a - o.a, b - o.b, c - o.c, d - o.d}; }
    INLINE Matrix operator*(T k) const { return {a * k, b * k, c * k, d * k}; }
    INLINE Matrix operator-() const { return {-a, -b, -c, -d}; }
    template <class S> INLINE auto operator*(Pair<S> v) const {
        return Pair<decltype(a * v.x)>{a * v.x + b * v.y, c * v.x + d * v.y};
    }
    template <class S> INLINE auto operator*(Matrix<S> o) const {
        return Matrix<decltype(a * o.a)>{a * o.a + b * o.c, a * o.b + b * o.d, c * o.a + d * o.c, c * o.b + d * o.d};
    }
    template <class S> INLINE void add_product(const Matrix &l, const Matrix<S> &r) {
        a = a + l.a * r.a + l.b * r.c, b = b + l.a * r.b + l.b * r.d, c = c + l.c * r.a + l.d * r.c, d = d + l.c * r.b + l.d * r.d;
    }
    INLINE Matrix transposed() const { return {a, c, b, d}; }
    INLINE Matrix plus_one() const { return {a + 1, b, c, d + 1}; }
    INLINE T determinant() const { return a * d - b * c; }
    INLINE Matrix inverse() const {
        T k = 1 / determinant();
        return {d * k, -b * k, -c * k, a * k};
    }
};
template <class T> INLINE Matrix<T> multiplying_by(Pair<T> z) { return {z.x, -z.y, z.y, z.x}; }
template <class T> INLINE Matrix<T> outer(Pair<T> u, Pair<T> v) { return {u.x * v.x, u.x * v.y, u.y * v.x, u.y * v.y}; }

template <class T> struct Symmetric {
    T a, b, d;
    INLINE Matrix<T> full() const { return {a, b, b, d}; }
    static INLINE Symmetric of(Matrix<T> m) { return {m.a, m.b, m.d}; }
};

// A phasor and the multiplier that goes with it: (voltage step, lambda) at a point, (current, nu) in a branch.
template <class T> struct Dual {
    Pair<T> phasor, multiplier;
    INLINE Dual operator+(Dual o) const { return {phasor + o.phasor, multiplier + o.multiplier}; }
    INLINE Dual operator-(Dual o) const { return {phasor - o.phasor, multiplier - o.multiplier}; }
    INLINE Dual operator*(T k) const { return {phasor * k, multiplier * k}; }
    template <class S> INLINE Dual times(Pair<S> o) const { return {phasor.times(o), multiplier.times(o)}; }
    // The product of a point's with a branch's, under which the whole system is symmetric.
    INLINE T with(Dual o) const { return phasor.dot(o.multiplier) + multiplier.dot(o.phasor); }
};

// A map between duals.
template <class T> struct Block {
    Matrix<T> a, b, c, d;
    INLINE Dual<T> operator*(Dual<T> v) const {
        return {a * v.phasor + b * v.multiplier, c * v.phasor + d * v.multiplier};
    }
    INLINE Block operator*(const Block &o) const {
        return {a * o.a + b * o.c, a * o.b + b * o.d, c * o.a + d * o.c, c * o.b + d * o.d};
    }
    INLINE Block operator*(T k) const { return {a * k, b * k, c * k, d * k}; }
    INLINE Block operator+(const Block &o) const { return {a + o.a, b + o.b, c + o.c, d + o.d}; }
    INLINE Block operator-(const Block &o) const { return {a - o.a, b - o.b, c - o.c, d - o.d}; }
    INLINE Block adjoint() const { return {d.transposed(), b.transposed(), c.transposed(), a.transposed()}; }
    INLINE Block plus_one() const { return {a.plus_one(), b, c, d.plus_one()}; }
    INLINE Block inverse(T &determinant) const {
        Matrix<T> first = a.inverse(), right = first * b, below = c * first, left = d - c * right, last = left.inverse();
        determinant = a.determinant() * left.determinant();
        Matrix<T> corner = -(right * last);
        return {first - corner * below, corner, -(last * below), last};
    }
    // The product with a branch's Z = [z 0; 0 z'].
    template <class S> INLINE Block times_impedance(Pair<S> z_pu) const {
        Matrix<S> z = multiplying_by(z_pu), transposed = z.transposed();
        return {a * z, b * transposed, c * z, d * transposed};
    }
    // The map from v to `left * right.with(v)`.
    static INLINE Block outer_of(Dual<T> left, Dual<T> right) {
        return {outer(left.phasor, right.multiplier), outer(left.phasor, right.phasor),
                outer(left.multiplier, right.multiplier), outer(left.multiplier, right.phasor)};
    }
};

// A block that is its own adjoint, in 10 figures: a subtree's admittance Y, or a point's Green's function R.
template <class T> struct Port {
    Matrix<T> a;
    Symmetric<T> b, c;
    INLINE Block<T> full() const { return {a, b.full(), c.full(), a.transposed()}; }
    static INLINE Port of(const Block<T> &m) { return {m.a, Symmetric<T>::of(m.b), Symmetric<T>::of(m.c)}; }
    INLINE Dual<T> operator*(Dual<T> v) const { return full() * v; }
    INLINE Port operator+(const Port &o) const {
        return {a + o.a, {b.a + o.b.a, b.b + o.b.b, b.d + o.b.d}, {c.a + o.c.a, c.b + o.c.b, c.d + o.c.d}};
    }
    INLINE Port operator*(T k) const {
        return {{a.a * k, a.b * k, a.c * k, a.d * k}, {b.a * k, b.b * k, b.d * k}, {c.a * k, c.b * k, c.d * k}};
    }
    // It is self-adjoint only in a sum with its mirror image.
    static INLINE Port outer_of(Dual<T> left, Dual<T> right) { return of(Block<T>::outer_of(left, right)); }
};

// Gaussian elimination with row exchanges lane by lane. The `count` columns of `right` become their solutions, `matrix`
// is destroyed, and `pivot` is told of each pivot.
template <class T, class Pivot> INLINE void solve_dense(T *matrix, T *right, int size, int count, Pivot pivot) {
    auto each_pair = [&](int k, int i, auto act) {
        for (int j = k; j < size; j++) act(matrix[k * size + j], matrix[i * size + j]);
        for (int j = 0; j < count; j++) act(right[k * count + j], right[i * count + j]);
    };
    for (int k = 0; k < size; k++) {
        for (int i = k + 1; i < size; i++) {
            auto exchange = absolute(matrix[i * size + k]) > absolute(matrix[k * size + k]);
            if (any_lane(exchange))
                each_pair(k, i, [&](T &upper, T &lower) {
                    T was = upper;
                    upper = exchange ? lower : upper, lower = exchange ? was : lower;
                });
        }
        pivot(matrix[k * size + k]);
        const T scale = 1 / matrix[k * size + k];
        each_pair(k, k, [&](T &cell, T &) { cell *= scale; });
        for (int i = k + 1; i < size; i++)
            if (const T share = matrix[i * size + k]; any_lane(share != 0))
                each_pair(k, i, [&](T &upper, T &lower) { lower -= share * upper; });
    }
    for (int i = size - 2; i >= 0; i--)
        for (int k = i + 1; k < size; k++)
            if (const T share = matrix[i * size + k]; any_lane(share != 0))
                for (int j = 0; j < count; j++) right[i * count + j] -= share * right[k * count + j];
}

template <class T, class Pivot> INLINE void invert(T *matrix, T *inverse, int size, Pivot pivot) {
    for (int i = 0; i < size * size; i++) inverse[i] = i % (size + 1) ? T{} : T{} + 1;
    solve_dense(matrix, inverse, size, size, pivot);
}
