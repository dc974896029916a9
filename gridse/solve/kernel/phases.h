// The same elimination on a bundle of coupled phases, whose Y and Z are matrices of blocks, one for each two points.
// A tap or a meter in a bundle is still one unknown. A winding only maps the voltages above to those below.
#pragma once
#include "tile.h"

template <class T, class Real> struct Phases {
    using Column = typename Tile<T, Real>::Column;
    using Blocks = Block<T>[PHASES][PHASES];
    Tile<T, Real> &t;
    const Feeder<Real> &f;
    const typename Feeder<Real>::Bundle &bundle;
    typename Tile<T, Real>::AtBundle &at;
    const int width, remainder_count;

    INLINE const auto &point(int i) const { return f.points[bundle.first + i]; }
    INLINE Column *columns(int k) const { return t.columns + (Word)k * (1 + width); }
    INLINE Column &column(int i, int c) const { return columns(bundle.first + i)[c]; }
    INLINE auto &scalar() const { return t.scalars[point(bundle.acting).scalar]; }
    INLINE T *mus() const { return t.mus + point(bundle.acting).scalar * (1 + width); }
    INLINE T ratio(int i) const { return i == bundle.acting ? scalar().ratio : t.all(1); }
    // The row of a block matrix that a point above has for place i: one, or each that a winding spans.
    INLINE int span() const { return point(0).role == WINDING ? int(bundle.above_count) : 1; }
    INLINE int above(int i, int n) const { return point(0).role == WINDING ? bundle.above + n : int(point(i).parent); }

    // Y, or later R, between two points of one bundle, of which k is not the later.
    INLINE Block<T> &between(int k, int l) const {
        const int number = f.points[k].bundle;
        return t.bundles[number].between[k + l - 2 * f.bundles[number].first - 1];
    }
    OUTLINE void get(int k, int l, Block<T> &__restrict block) const {
        if (k == l) block = t.points[k].port.full();
        else if (k < l) block = between(k, l);
        else block = between(l, k).adjoint();
    }
    INLINE void gather(Blocks &blocks) const {
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) get(bundle.first + i, bundle.first + j, blocks[i][j]);
    }
    INLINE void keep(const Blocks &blocks) const {
        for (int i = 0; i < bundle.count; i++) {
            t.points[bundle.first + i].port = Port<T>::of(blocks[i][i]);
            for (int j = i + 1; j < bundle.count; j++) at.between[i + j - 1] = blocks[i][j];
        }
    }
    // `left * block * right`, for two phasors.
    static OUTLINE void turn(Block<T> &block, Pair<Real> left, Pair<Real> right) {
        const Matrix<Real> l = multiplying_by(left), r = multiplying_by(right);
        block = Block<T>{l * block.a * r, l * block.b * r, l * block.c * r, l * block.d * r};
    }
    // `out = start + sign * left * right`. It is one function, since copies of it would not fit the processor's cache.
    template <int SIGN> static OUTLINE void multiply(Block<T> &__restrict out, const Block<T> &left, const Block<T> &right) {
        auto quarter = [](Matrix<T> &sum, const Matrix<T> &a, const Matrix<T> &b, const Matrix<T> &c, const Matrix<T> &d) {
            Matrix<T> part = SIGN ? sum : a * b;
            if (SIGN) part.add_product(SIGN < 0 ? -a : a, b);
            part.add_product(SIGN < 0 ? -c : c, d), sum = part;
        };
        quarter(out.a, left.a, right.a, left.b, right.c), quarter(out.b, left.a, right.b, left.b, right.d);
        quarter(out.c, left.c, right.a, left.d, right.c), quarter(out.d, left.c, right.b, left.d, right.d);
    }
    // `1 + sign * Y Z`, where the block of Z between two phases is [z 0; 0 z'], with z' from the other direction.
    OUTLINE void through_impedance(const Blocks &admittance, Real sign, Blocks &out) const {
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) {
                // Half a block at a time, so that the sums stay in the registers.
                const T one = t.all(i == j);
                Matrix<T> a = {one, T{}, T{}, one}, c = {}, b = {}, d = a;
                for (int l = 0; l < bundle.count; l++) {
                    const Matrix<Real> z = multiplying_by(bundle.z_pu[l][j] * sign);
                    a.add_product(admittance[i][l].a, z), c.add_product(admittance[i][l].c, z);
                }
                out[i][j].a = a, out[i][j].c = c;
                for (int l = 0; l < bundle.count; l++) {
                    const Matrix<Real> z = multiplying_by(bundle.z_pu[j][l].conj() * sign);
                    b.add_product(admittance[i][l].b, z), d.add_product(admittance[i][l].d, z);
                }
                out[i][j].b = b, out[i][j].d = d;
            }
    }

    // The shunts between its points, which have counted them as if all had their own voltage.
    OUTLINE void linearise() const {
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) {
                if (i < j && !bundle.has_shunts) at.between[i + j - 1] = Block<T>{};
                if (i == j || !bundle.has_shunts) continue;
                auto &own = t.points[bundle.first + i];
                const Matrix<T> slope = t.all(multiplying_by(bundle.shunt_pu[i][j]));
                own.port.a = own.port.a - slope;
                column(i, 0).y.phasor = column(i, 0).y.phasor + slope * (t.points[bundle.first + j].v - own.v);
                if (i < j) at.between[i + j - 1] = Block<T>{slope, {}, {}, t.all(multiplying_by(bundle.shunt_pu[j][i].conj()))};
            }
    }

    // Gauss-Jordan elimination of `1 + Y Z`, on Y and on the columns.
    INLINE void eliminate_impedance(Blocks &admittance) const {
        Blocks &matrix = t.front->first;
        Block<T> &pivot = t.front->second[0][0], &row = t.front->second[0][1];
        through_impedance(admittance, 1, matrix);
        for (int k = 0; k < bundle.count; k++) {
            T determinant;
            pivot = matrix[k][k].inverse(determinant);
            t.pivot(determinant);
            for (int j = k + 1; j < bundle.count; j++) multiply<0>(matrix[k][j], pivot, row = matrix[k][j]);
            for (int j = 0; j < bundle.count; j++) multiply<0>(admittance[k][j], pivot, row = admittance[k][j]);
            for (int c = 0; c <= width; c++) column(k, c).y = pivot * column(k, c).y;
            for (int i = 0; i < bundle.count; i++) {
                if (i == k) continue;
                for (int j = k + 1; j < bundle.count; j++) multiply<-1>(matrix[i][j], matrix[i][k], matrix[k][j]);
                for (int j = i < k ? i : 0; j < bundle.count; j++) multiply<-1>(admittance[i][j], matrix[i][k], admittance[k][j]);
                for (int c = 0; c <= width; c++) column(i, c).y = column(i, c).y - matrix[i][k] * column(k, c).y;
            }
        }
    }

    // The figure of its tap or meter, as in `figure_at`, for place i.
    INLINE void figure_at(int i, Dual<T> &along, Dual<T> &also) const {
        along = also = Dual<T>{};
        if (i == bundle.acting || bundle.is_total)
            t.figure_at(point(bundle.acting).role, t.fed(bundle.first + i), t.points[bundle.first + i].i * (1 / ratio(i)), along, also);
    }

    INLINE void eliminate_scalar(Blocks &admittance) const {
        auto &one = scalar();
        const bool is_tap = point(bundle.acting).role == TAP;
        T response = is_tap ? -1 / one.variance : one.variance;
        for (int i = 0; i < bundle.count; i++) figure_at(i, at.along[i], at.pull[i]);
        for (int i = 0; i < bundle.count; i++) {
            Dual<T> inside = {};
            for (int j = 0; j < bundle.count; j++) inside = inside + admittance[i][j] * at.along[j];
            response += at.along[i].with(inside), at.pull[i] = at.pull[i] + inside * ratio(i);
        }
        one.gain = 1 / response, one.along = at.along[bundle.acting];
        t.scalar_pivot(point(bundle.acting));
        for (int i = 0; i < bundle.count; i++)
            for (int j = i; j < bundle.count; j++)
                admittance[i][j] = admittance[i][j] * (ratio(i) * ratio(j)) - Block<T>::outer_of(at.pull[i] * one.gain, at.pull[j]);
        for (int c = 0; c <= width; c++) {
            T left = c ? T{} : is_tap ? (one.ratio - one.read) / one.variance : one.read;
            for (int i = 0; i < bundle.count; i++) left -= at.along[i].with(column(i, c).y);
            mus()[c] = one.gain * left;
            for (int i = 0; i < bundle.count; i++) column(i, c).y = column(i, c).y * ratio(i) + at.pull[i] * mus()[c];
        }
    }

    OUTLINE void up() const {
        Blocks &admittance = t.front->admittance;
        Block<T> &part = t.front->second[0][0];
        const bool is_wound = point(0).role == WINDING;
        gather(admittance);
        for (int j = 0; j < bundle.count; j++)
            t.each_offset(bundle.first + j, remainder_count, [&](int c, Pair<T> offset) {
                for (int i = 0; i < bundle.count; i++)
                    column(i, c).y = column(i, c).y + Dual<T>{admittance[i][j].a * offset, admittance[i][j].c * offset};
            });
        if (bundle.acting >= 0) eliminate_scalar(admittance);
        else if (bundle.has_impedance) eliminate_impedance(admittance);
        keep(admittance);
        for (int i = 0; i < bundle.count; i++)
            for (int m = 0; m < span(); m++) {
                const int k = above(i, m);
                for (int c = 0; c <= width; c++)
                    columns(k)[c].y = columns(k)[c].y + (is_wound ? column(i, c).y.times(bundle.feeds[i][m].conj()) : column(i, c).y);
                for (int j = 0; j < bundle.count; j++)
                    for (int n = 0; n < span(); n++) {
                        const int l = above(j, n);
                        if (l < k) continue;
                        const Block<T> *own = &admittance[i][j];
                        if (is_wound || j < i) get(bundle.first + i, bundle.first + j, part), own = &part;
                        if (is_wound) turn(part, bundle.feeds[i][m].conj(), bundle.feeds[j][n]);
                        if (l == k) t.points[k].port = t.points[k].port + Port<T>::of(*own);
                        else between(k, l) = between(k, l) + *own;
                    }
            }
    }

    // The covariance of a source's magnitudes, from its prior and all that reached it. It goes in `t.front->inverse`.
    template <class Pivot> INLINE void weigh_source(const Blocks &admittance, Pivot pivot) const {
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) {
                const T prior = i == j ? t.scalars[point(i).scalar].gain : T{};
                t.front->matrix[i * bundle.count + j] = balance(i, j) - admittance[i][j].c.a + prior;
            }
        invert(t.front->matrix, t.front->inverse, bundle.count, pivot);
    }
    INLINE Real balance(int i, int j) const { return ((i == j) - Real(1) / bundle.count) / f.rules->unbalance_variance; }
    INLINE T source_covariance(int i, int j) const { return t.front->inverse[i * bundle.count + j]; }

    // The x at the top of place i's branch. At a source that is its own.
    INLINE Dual<T> top(int i, int c) const {
        Dual<T> x = {};
        if (point(0).role == SOURCE) {
            for (int j = 0; j < bundle.count; j++) {
                T pull = column(j, c).y.multiplier.x;
                for (int l = 0; !c && l < bundle.count; l++) {
                    const T offset = point(l).size - t.points[bundle.first + l].v.x;
                    pull += (balance(j, l) + (l == j ? t.scalars[point(l).scalar].gain : T{})) * offset;
                }
                x.phasor.x += source_covariance(i, j) * pull;
            }
        } else if (point(0).role == WINDING) {
            for (int n = 0; n < bundle.above_count; n++) x = x + columns(bundle.above + n)[c].x.times(bundle.feeds[i][n]);
        } else {
            x = columns(point(i).parent)[c].x;
        }
        return x;
    }

    OUTLINE void down() const {
        Blocks &admittance = t.front->admittance;
        const bool is_source = point(0).role == SOURCE;
        gather(admittance);
        if (is_source) weigh_source(admittance, [&](T pivot) { t.pivot(pivot); });
        for (int c = 0; c <= width; c++) {
            for (int i = 0; i < bundle.count; i++) column(i, c).x = top(i, c);
            for (int i = 0; i < bundle.count; i++) {
                Dual<T> y = column(i, c).y;
                for (int j = 0; j < bundle.count; j++) y = y + admittance[i][j] * column(j, c).x;
                column(i, c).y = y;
                if (bundle.acting >= 0) mus()[c] -= scalar().gain * at.pull[i].with(column(i, c).x);
            }
            for (int i = 0; i < bundle.count && !is_source; i++) {
                Dual<T> x = column(i, c).x;
                if (bundle.acting >= 0) x = x * ratio(i) + at.along[i] * mus()[c];
                for (int j = 0; j < bundle.count && bundle.has_impedance; j++) {
                    const Dual<T> &y = column(j, c).y;
                    x = x - Dual<T>{y.phasor.times(bundle.z_pu[i][j]), y.multiplier.times(bundle.z_pu[j][i].conj())};
                }
                column(i, c).x = x;
            }
        }
        for (int i = 0; i < bundle.count && !is_source; i++)
            t.each_offset(bundle.first + i, remainder_count, [&](int c, Pair<T> offset) {
                column(i, c).x.phasor = column(i, c).x.phasor + offset;
            });
    }
};
