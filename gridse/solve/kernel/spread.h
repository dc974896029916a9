// With firm inputs on a plain tree, and no other reading, the power flow is the estimate, and the bars are the spread of
// the inputs' noise. This gives what `step.h` and `results.h` would, without their multipliers, in a fifth of the work.
#pragma once
#include "tile.h"

// Whether the tile is such a case, given that no load leans on the prior.
template <class T, class Real> INLINE bool is_plain(const Tile<T, Real> &t) {
    const auto &f = t.feeder;
    for (int k = 0; k < f.point_count; k++) {
        const auto &point = f.points[k];
        if (point.role == TAP || (point.role == SOURCE && any_lane(t.scalars[point.scalar].gain != 0))) return false;
    }
    return !f.tie_count && !f.bundle_count && !f.remainder_count;
}

// A subtree draws A dV + n. Its `port.a` holds A, and its `port.b` the covariance of n.
template <class T, class Real> INLINE void gather_noise(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    for (int k = 0; k < f.point_count; k++) t.draw(k);
    for (int k = f.point_count - 1; k >= 0; k--) {
        const auto &point = f.points[k];
        if (point.role == SOURCE) continue;
        Port<T> &port = t.points[k].port, &above = t.points[point.parent].port;
        const Matrix<T> transfer = (port.a * multiplying_by(point.z_pu)).plus_one().inverse();
        port.a = transfer * port.a, port.b = Symmetric<T>::of(transfer * port.b.full() * transfer.transposed());
        above.a = above.a + port.a, above.b = Symmetric<T>::of(above.b.full() + port.b.full());
    }
}

// Going down, `port.a` becomes the voltage's response to a current drawn at the point, and `port.c` its covariance.
template <class T, class Real> INLINE void spread_noise(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    auto state = [&](int which, int node) -> T & { return t.states[which * f.node_count + node]; };
    T sum = {};
    gather_noise(t);
    for (int k = 0; k < f.point_count; k++) {
        const auto &point = f.points[k];
        Port<T> &port = t.points[k].port;
        const Pair<T> v = t.points[k].v, i = t.points[k].i;
        Pair<T> s = {}, variance = {};
        t.fetch_meters(t.ahead(k)), t.fetch_states(t.ahead(k));
        if (point.role == SOURCE) {
            port.c = {1 / t.nodes[point.node].weight.x, T{}, T{}};
            const Pair<T> by_current[2] = {v, v.turned() * Real(-1)}, by_voltage[2] = {i, i.turned()};
            for (int part = 0; part < 2; part++) {
                const Pair<T> along = by_current[part], pull = port.a.transposed() * along + by_voltage[part];
                s[part] = -along.dot(i), variance[part] = square(pull.x) * port.c.a + along.dot(port.b.full() * along);
            }
            port.a = Matrix<T>{};
        } else {
            const Port<T> &above = t.points[point.parent].port;
            const Matrix<Real> z = multiplying_by(point.z_pu);
            const Matrix<T> passed = (-(z * port.a)).plus_one(), response = passed * above.a;
            const Matrix<T> noise = port.b.full() * z.transposed(), crossed = response * noise;
            port.c = Symmetric<T>::of(passed * above.c.full() * passed.transposed() + z * noise - crossed - crossed.transposed());
            port.a = (response - t.all(z)) * (-(port.a * z)).plus_one();
            if (point.load >= 0) s = t.loads[point.load].s, variance = {t.loads[point.load].covariance.a, t.loads[point.load].covariance.d};
        }
        if (point.node < 0) continue;
        auto &at = t.nodes[point.node];
        const T magnitude = square_root(v.norm()), per_norm = 1 / v.norm();
        const Pair<T> slopes[2] = {v * (magnitude * per_norm * point.base_pu), v.turned() * per_norm};
        for (int part = 0; part < 2; part++) {
            const T kept = 1 - at.weight[part] * at.doubt[part], own = larger(slopes[part].dot(port.c.full() * slopes[part]), T{});
            const Real blind = part ? 0 : f.nodes[point.node].blind_variance;
            state(VM_STD + part, point.node) = square_root((own * kept + at.doubt[part]) * kept + blind) * (part ? 180 / t.PI : 1);
            state(P + part, point.node) = s[part];
            state(P_STD + part, point.node) = square_root(variance[part] + f.nodes[point.node].load_variance);
        }
        state(VM, point.node) = magnitude * point.base_pu, sum += magnitude;
        state(VA, point.node) = (t.angle(v, magnitude) + point.base_rad) * (180 / t.PI);
    }
    // There is no misfit and no step, unless some voltage is not finite.
    t.figures[CHI_SQUARE] = t.figures[MISFIT] = t.figures[EVIDENCE] = t.figures[STEP] = sum * 0;
}
