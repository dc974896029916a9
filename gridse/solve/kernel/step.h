// One Gauss-Newton step on the problem of `objective.py`, by elimination along the tree.
//
// A subtree answers its point's x = (voltage step, lambda) with y = (current, nu) = y0 + Y x. What is not a tree is a
// border of a few unknowns: the loads' common factors, the remainder's directions, then each tie's current and
// multiplier. Each is one more column of x and y.
// `WIDTH` is the border's size where that is known at compile time, and otherwise -1.
#pragma once
#include "phases.h"

template <class T, class Real, int WIDTH> struct Step {
    using Point = typename Feeder<Real>::Point;
    using Column = typename Tile<T, Real>::Column;
    Tile<T, Real> &t;
    const Feeder<Real> &f;

    INLINE int width() const { return WIDTH < 0 ? first_tie() + 4 * f.tie_count : WIDTH; }
    INLINE int remainder_count() const { return WIDTH < 0 ? f.remainder_count : 0; }
    INLINE int first_tie() const { return FACTORS + remainder_count(); }
    INLINE int tie_count() const { return WIDTH < 0 ? f.tie_count : 0; }
    INLINE Column *columns(int k) const { return t.columns + (Word)k * (1 + width()); }
    INLINE T *mus(const Point &point) const { return t.mus + point.scalar * (1 + width()); }

    INLINE Phases<T, Real> phases(const Point &point) const { return {t, f, f.bundles[point.bundle], t.bundles[point.bundle], width(), remainder_count()}; }
    INLINE bool is_first(int k) const { return k == f.bundles[f.points[k].bundle].first; }

    // How a load's power follows a common factor.
    INLINE Pair<T> loading(int load, int factor) const {
        return t.loads[load].openness * f.loads[load].loadings_mva[factor];
    }

    // What the unknown `part` of a tie puts into the subtrees at its two ends.
    INLINE void tie_ends(int n, int part, Dual<T> &from, Dual<T> &to) const {
        Pair<T> unit = {t.all(part % 2 == 0), t.all(part % 2)}, other = unit.times(f.ties[n].ratio.conj()) * Real(-1);
        from = part < 2 ? Dual<T>{unit, {}} : Dual<T>{{}, unit};
        to = part < 2 ? Dual<T>{other, {}} : Dual<T>{{}, other};
    }

    // A point's own shunt, load and voltmeters.
    INLINE void linearise(int k) const {
        const Point &point = f.points[k];
        Pair<T> v = t.points[k].v;
        Symmetric<T> seen = {T{}, T{}, T{}};
        t.draw(k);
        Dual<T> y = {v.times(point.shunt_pu), {}};
        Column *column = columns(k);
        for (int c = 1; c <= width(); c++) column[c].y = Dual<T>{};
        T per_norm = 1 / v.norm();
        if (point.load >= 0) {
            const auto &load = t.loads[point.load];
            Matrix<T> to_current = t.per_power(v);
            y.phasor = y.phasor + to_current * load.mean;
            for (int c = 0; WIDTH && c < FACTORS; c++) column[1 + c].y.phasor = to_current * loading(point.load, c);
        }
        if (point.node >= 0) {
            auto &node = t.nodes[point.node];
            node.misfit = Pair<T>{};
            if (any_lane((node.weight.x > 0) | (node.weight.y > 0))) {
                T magnitude = square_root(v.norm());
                Pair<T> along = v * (magnitude * per_norm * point.base_pu), across = v.turned() * per_norm;
                node.misfit.x = node.read.x - magnitude * point.base_pu;
                if (any_lane(node.weight.y > 0)) node.misfit.y = t.wrapped(node.read.y - t.angle(v, magnitude));
                Pair<T> by_magnitude = along * node.weight.x, by_angle = across * node.weight.y;
                seen = Symmetric<T>::of(-(outer(along, by_magnitude) + outer(across, by_angle)));
                y.multiplier = by_magnitude * node.misfit.x + by_angle * node.misfit.y;
            }
        }
        t.points[k].port.c = seen, column[0].y = y;
    }

    INLINE void eliminate_branch(int k, Port<T> &port) const {
        T determinant;
        Block<T> y_block = port.full(), transfer = y_block.times_impedance(f.points[k].z_pu).plus_one().inverse(determinant);
        t.pivot(determinant);
        port = Port<T>::of(transfer * y_block);
        Column *column = columns(k);
        for (int c = 0; c <= width(); c++) column[c].y = transfer * column[c].y;
    }

    // Its one equation is `variance * mu = target - figure`. A tap's mu is its step, and a meter's its weighted misfit.
    INLINE void eliminate_scalar(int k, Port<T> &port) const {
        const Point &point = f.points[k];
        auto &at = t.scalars[point.scalar];
        Dual<T> also;
        t.figure_at(point.role, t.points[point.parent].v, t.points[k].i * (1 / at.ratio), at.along, also);
        Dual<T> inside = port * at.along;
        bool is_tap = point.role == TAP;
        T target = is_tap ? (at.ratio - at.read) / at.variance : at.read;
        at.gain = 1 / (at.along.with(inside) + (is_tap ? -1 / at.variance : at.variance));
        t.scalar_pivot(point);
        at.pull = inside * at.ratio + also;
        port = port * square(at.ratio) + Port<T>::outer_of(at.pull * -at.gain, at.pull);
        Column *column = columns(k);
        for (int c = 0; c <= width(); c++) {
            mus(point)[c] = at.gain * ((c ? T{} : target) - at.along.with(column[c].y));
            column[c].y = column[c].y * at.ratio + at.pull * mus(point)[c];
        }
    }

    INLINE void up() const {
        t.whole->pivots = t.all(1), t.whole->log_pivots = T{};
        for (int k = 0; k < f.point_count; k++) t.fetch_meters(t.ahead(k)), linearise(k);
        for (int n = 0; n < f.bundle_count; n++) phases(f.points[f.bundles[n].first]).linearise();
        for (int n = 0; n < tie_count(); n++)
            for (int part = 0; part < 4; part++)
                tie_ends(n, part, columns(f.ties[n].from)[1 + first_tie() + 4 * n + part].y,
                         columns(f.ties[n].to)[1 + first_tie() + 4 * n + part].y);
        for (int k = f.point_count - 1; k >= 0; k--) {
            const Point &point = f.points[k];
            if (point.role == SOURCE) continue;
            if (point.bundle >= 0) {
                if (is_first(k)) phases(point).up();
                continue;
            }
            Port<T> port = t.points[k].port;
            Column *column = columns(k), *above = columns(point.parent);
            t.each_offset(k, remainder_count(), [&](int c, Pair<T> offset) {
                column[c].y = column[c].y + Dual<T>{port.a * offset, port.c.full() * offset};
            });
            if (point.role == BRANCH) eliminate_branch(k, port);
            else eliminate_scalar(k, port);
            t.points[k].port = port, t.points[point.parent].port = t.points[point.parent].port + port;
            for (int c = 0; c <= width(); c++) above[c].y = above[c].y + column[c].y;
        }
    }

    // Of a source's magnitude, from its prior and all that reached it. Its angle is fixed.
    INLINE T source_variance(int k) const { return 1 / (t.scalars[f.points[k].scalar].gain - t.points[k].port.c.a); }

    INLINE void down() const {
        for (int k = 0; k < f.point_count; k++) {
            const Point &point = f.points[k];
            if (point.bundle >= 0) {
                if (is_first(k)) phases(point).down();
                continue;
            }
            const Port<T> port = t.points[k].port;
            Column *column = columns(k);
            if (point.role == SOURCE) {
                const T variance = source_variance(k), prior_pull = t.scalars[point.scalar].gain * (point.size - t.points[k].v.x);
                t.pivot(1 / variance);
                for (int c = 0; c <= width(); c++) {
                    column[c].x = Dual<T>{{variance * (column[c].y.multiplier.x + (c ? T{} : prior_pull)), T{}}, {}};
                    column[c].y = column[c].y + port * column[c].x;
                }
                continue;
            }
            const Column *above = columns(point.parent);
            for (int c = 0; c <= width(); c++) {
                Dual<T> x = above[c].x, y = column[c].y + port * x;
                if (point.role == BRANCH) {
                    x = x - Dual<T>{y.phasor.times(point.z_pu), y.multiplier.times(point.z_pu.conj())};
                } else {
                    const auto &at = t.scalars[point.scalar];
                    mus(point)[c] -= at.gain * at.pull.with(x);
                    x = x * at.ratio + at.along * mus(point)[c];
                }
                column[c] = {x, y};
            }
            t.each_offset(k, remainder_count(), [&](int c, Pair<T> offset) { column[c].x.phasor = column[c].x.phasor + offset; });
        }
    }

    // Finds the border's unknowns, and adds their columns to the solution.
    INLINE void close_border() const {
        const int size = width();
        auto equation = [&](int row, int c) -> T & { return c ? t.border[row * size + c - 1] : t.unknowns[row]; };
        for (int row = 0; row < size; row++)
            for (int c = 0; c <= size; c++)
                equation(row, c) = row < FACTORS && c && c <= FACTORS ? -t.whole->factor_precision[row * FACTORS + c - 1] : T{};
        for (int n = 0; n < f.load_count; n++) {
            const int k = f.loads[n].point;
            Matrix<T> to_current = t.per_power(t.points[k].v);
            for (int row = 0; row < FACTORS; row++) {
                Pair<T> current = to_current * loading(n, row);
                for (int c = 0; c <= size; c++) equation(row, c) += current.dot(columns(k)[c].x.multiplier);
            }
        }
        for (int row = FACTORS; row < first_tie(); row++) {
            equation(row, 1 + row) = t.all(-1);
            for (int k = 0; k < f.point_count; k++) {
                const Pair<T> offset = t.remainder(k, row - FACTORS);
                for (int c = 0; c <= size; c++) equation(row, c) += offset.dot(columns(k)[c].y.multiplier);
            }
        }
        for (int n = 0; n < tie_count(); n++) {
            const auto &tie = f.ties[n];
            for (int part = 0; part < 4; part++) {
                const int row = first_tie() + 4 * n + part;
                Dual<T> from, to;
                tie_ends(n, part, from, to);
                for (int c = 0; c <= size; c++)
                    equation(row, c) = from.with(columns(tie.from)[c].x) + to.with(columns(tie.to)[c].x);
                equation(row, 0) += from.multiplier.dot(t.points[tie.from].v) + to.multiplier.dot(t.points[tie.to].v);
                equation(row, 1 + first_tie() + 4 * n + (part ^ 2)) -= f.rules->tie_pu;
            }
        }
        // Only the last step's border is inverted, so each step solves a copy.
        for (int cell = 0; cell < size * size; cell++) t.border_inverse[cell] = t.border[cell];
        solve_dense(t.border_inverse, t.unknowns, size, 1, [&](T pivot) { t.pivot(pivot); });
        t.pivot(t.whole->factor_volume);
        for (int row = 0; row < size; row++) t.unknowns[row] = -t.unknowns[row];
        for (int k = 0; k < f.point_count; k++) {
            Column *column = columns(k), sum = column[0];
            for (int c = 0; c < size; c++)
                sum = {sum.x + column[1 + c].x * t.unknowns[c], sum.y + column[1 + c].y * t.unknowns[c]};
            column[0] = sum;
            if (f.points[k].role >= TAP)
                for (int c = 0; c < size; c++) mus(f.points[k])[0] += mus(f.points[k])[1 + c] * t.unknowns[c];
        }
    }

    // A load's power after the step.
    INLINE Pair<T> power(int load, Pair<T> score) const {
        Pair<T> s = t.loads[load].mean + t.loads[load].covariance.full() * score;
        for (int c = 0; WIDTH && c < FACTORS; c++) s = s + loading(load, c) * t.unknowns[c];
        return s;
    }

    // Solves the linearised problem, and says which snapshots need another step.
    INLINE auto solve() const {
        up(), down();
        if (WIDTH) close_border();
        T largest = {}, sum = {};
        auto has_turned = largest > 0;
        for (int k = 0; k < f.point_count; k++) {
            const Point &point = f.points[k];
            Pair<T> step = columns(k)[0].x.phasor;
            // The whole feeder moving with its source is far more nearly linear than a change of its drops.
            if (point.role == SOURCE) t.scalars[point.scalar].step = step.x, step.x *= Real(0.3);
            else step.x -= t.scalars[point.source].step;
            largest = larger(largest, step.norm()), sum += step.norm();
            if (point.role == CURRENT_METER) {
                const auto &at = t.scalars[point.scalar];
                Pair<T> i = columns(k)[0].y.phasor;
                has_turned |= square(square_root(i.norm()) - at.along.multiplier.dot(i)) > Real(0.04) * at.variance;
            }
        }
        t.figures[STEP] = square_root(sum == sum ? largest : sum);
        return has_turned | (t.figures[STEP] > f.rules->tolerance_pu);
    }

    // Moves the point of linearisation. The other snapshots keep theirs, so that none depends on its neighbours.
    template <class Mask> INLINE void advance(Mask going) const {
        for (int k = 0; k < f.point_count; k++) {
            const Point &point = f.points[k];
            auto &at = t.points[k];
            const Column &solved = columns(k)[0];
            if (point.load >= 0) {
                Pair<T> &s = t.loads[point.load].s;
                s = choose(going, power(point.load, t.per_power(at.v) * solved.x.multiplier), s);
            }
            if (point.role == TAP) t.scalars[point.scalar].ratio += going ? mus(point)[0] : T{};
            at.v = choose(going, at.v + solved.x.phasor, at.v), at.i = choose(going, solved.y.phasor, at.i);
        }
    }
};
