// Before the redundant readings: each load's forecast, each meter's weight, and the power flow that they give.
#pragma once
#include "tile.h"

// The loads' prior given their readings, as in `LoadPrior.forecast`. Returns whether any load leans on the factors.
template <class T, class Real> INLINE bool forecast(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    T precision[FACTORS * FACTORS] = {}, pull[FACTORS] = {}, distance = {}, count = {};
    for (int n = 0; n < f.load_count; n++) {
        const auto &load = f.loads[n];
        auto &at = t.loads[n];
        Pair<T> &weight = at.spread;
        UNROLL for (int part = 0; part < 2; part++) t.read(load.columns[part], at.s[part], weight[part]);
        Matrix<T> weights = {weight.x, T{}, T{}, weight.y};
        const auto &own = load.own_covariance;
        Matrix<T> scaled = {own.a * weight.x, own.b * weight.y, own.b * weight.x, own.d * weight.y};
        Matrix<T> inverse = scaled.plus_one().inverse();
        at.covariance = {weights.a * inverse.a, weights.a * inverse.b, weights.d * inverse.d};
        Matrix<T> information = at.covariance.full();
        Pair<T> offset = at.s - t.all(load.mean_mva), weighed = information * offset;
        distance += offset.dot(weighed);
        count += (weight.x > 0 ? t.all(1) : T{}) + (weight.y > 0 ? t.all(1) : T{});
        UNROLL for (int k = 0; k < FACTORS; k++) {
            pull[k] += weighed.dot(load.loadings_mva[k]);
            Pair<T> column = information * load.loadings_mva[k];
            UNROLL for (int j = 0; j <= k; j++) precision[k * FACTORS + j] += column.dot(load.loadings_mva[j]);
        }
    }
    T *matrix = t.border, *covariance = t.whole->factor_covariance, *growth = t.whole->growth;
    T level[1 + FACTORS] = {t.all(1)}, *factors = level + 1;
    UNROLL for (int k = 0; k < FACTORS; k++) {
        precision[k * FACTORS + k] += 1;
        UNROLL for (int j = 0; j <= k; j++)
            matrix[k * FACTORS + j] = matrix[j * FACTORS + k] = precision[j * FACTORS + k] = precision[k * FACTORS + j];
    }
    t.whole->factor_volume = t.all(1);
    invert(matrix, covariance, FACTORS, [&](T pivot) { t.whole->factor_volume /= pivot; });
    T common = {};
    UNROLL for (int k = 0; k < FACTORS; k++) {
        UNROLL for (int j = 0; j < FACTORS; j++) factors[k] += covariance[k * FACTORS + j] * pull[j];
        distance -= pull[k] * factors[k], common += square(factors[k]);
    }
    distance = larger(distance, T{});
    const Real degrees = f.rules->tail_degrees;
    auto beyond_chance = [&](T squares, T terms) {
        return (degrees + squares) / (degrees + terms) - f.rules->chance_sigmas * square_root(2 / (degrees + terms));
    };
    T widening = larger(larger(beyond_chance(distance, count), beyond_chance(common, t.all(FACTORS))), t.all(1));
    T per_other = 1 / (degrees - 1 + count);
    UNROLL for (int k = 0; k < FACTORS * FACTORS; k++) t.whole->factor_precision[k] = precision[k] / widening;
    UNROLL for (int k = 0; k < FACTORS; k++) t.whole->factor_volume *= widening;
    UNROLL for (int k = 0; k <= FACTORS; k++)
        UNROLL for (int j = k; j <= FACTORS; j++) *growth++ = level[k] * level[j];
    *growth = (degrees + larger(distance - common, T{})) / (degrees + count);
    t.figures[DISTANCE] = distance / larger(count, t.all(1));

    bool is_open = false;
    for (int n = 0; n < f.load_count; n++) {
        const auto &load = f.loads[n];
        auto &at = t.loads[n];
        Pair<T> read = at.s, weight = at.spread, expected = t.all(load.mean_mva), columns[FACTORS], shared = {};
        Matrix<T> information = at.covariance.full();
        UNROLL for (int k = 0; k < FACTORS; k++) {
            expected = expected + Pair<T>{factors[k] * load.loadings_mva[k].x, factors[k] * load.loadings_mva[k].y};
            columns[k] = information * load.loadings_mva[k];
            Pair<T> row = columns[k] * (covariance[k * FACTORS + k] / 2);
            UNROLL for (int j = 0; j < k; j++) row = row + columns[j] * covariance[k * FACTORS + j];
            shared = shared + Pair<T>{row.x * columns[k].x, row.y * columns[k].y};
        }
        Pair<T> weighed = information * (read - expected), alone = {information.a, information.d};
        decltype(count > 0) is_firm[2];
        UNROLL for (int part = 0; part < 2; part++) {
            T variance = 1 / larger(alone[part] - 2 * shared[part], t.all(t.TINY));
            at.surprise[part] = weighed[part] * variance;
            T own = weighed[part] * at.surprise[part];
            at.spread[part] = variance * (degrees + larger(distance - own, T{})) * per_other;
            is_firm[part] = weight[part] * square(f.rules->weak_share * larger(absolute(read[part]), t.all(load.size_mva))) >= 1;
        }
        const Pair<T> firm = {1 / weight.x, 1 / weight.y}, stray = t.all(load.stray_variance);
        at.mean = read, at.covariance = {firm.x + stray.x, T{}, firm.y + stray.y}, at.openness = Matrix<T>{};
        if (!any_lane(!(is_firm[0] & is_firm[1]))) continue;
        UNROLL for (int k = 0; k < FACTORS; k++) is_open |= load.loadings_mva[k].norm() > 0;
        const auto &own = load.own_covariance;
        Matrix<T> prior = {widening * own.a, widening * own.b, widening * own.b, widening * own.d};
        Matrix<T> share = Matrix<T>{prior.a * weight.x, prior.b * weight.y, prior.c * weight.x, prior.d * weight.y}.plus_one().inverse();
        Matrix<T> left = share * prior;
        at.openness = {is_firm[0] ? T{} : share.a, is_firm[0] ? T{} : share.b, is_firm[1] ? T{} : share.c, is_firm[1] ? T{} : share.d};
        at.covariance = {(is_firm[0] ? firm.x : left.a) + stray.x, is_firm[0] | is_firm[1] ? T{} : left.b, (is_firm[1] ? firm.y : left.d) + stray.y};
        if (t.has_shifts && load.shift >= 0) expected = expected + Pair<T>{t.shifts[load.shift], t.shifts[load.shift + 1]};
        at.s = at.mean = read + at.openness * (expected - read);
    }
    return is_open;
}

// Voltmeters in their points' own units, with the twin's doubt added to their variance; and the scalar terms.
template <class T, class Real> INLINE void weigh_readings(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    const T *growth = t.whole->growth;
    T count = {}, unchecked = {};
    for (int k = 0, tap = 0; k < f.point_count; k++) {
        const auto &point = f.points[k];
        T meter_weight = {};
        if (const int n = t.ahead(k).node; n >= 0) fetch<1>(t.nodes + n, sizeof *t.nodes), t.fetch_readings(f.nodes[n].columns);
        if (point.node >= 0) {
            const auto &node = f.nodes[point.node];
            auto &at = t.nodes[point.node];
            UNROLL for (int part = 0; part < 2; part++) {
                T even = {}, odd = {}, weight;
                for (int g = 0; g < GROWTHS; g += 2)
                    even += node.doubt[part][g] * growth[g], odd += node.doubt[part][g + 1] * growth[g + 1];
                at.doubt[part] = larger(even + odd, T{});
                t.read(node.columns[part], at.read[part], weight);
                if (part) at.read.y = at.read.y * (t.PI / 180) - point.base_rad, weight *= square(180 / t.PI);
                else meter_weight = weight;
                at.weight[part] = weight / (1 + weight * at.doubt[part]);
                count += weight > 0 ? t.all(1) : T{};
            }
        }
        if (point.role == BRANCH || point.role == WINDING) continue;
        auto &at = t.scalars[point.scalar];
        at.ratio = t.all(1);
        if (point.role == SOURCE) {
            // A firm reading takes the place of the prior, as at a load, and so is not redundant.
            auto is_firm = meter_weight * square(f.rules->weak_source_pu) >= 1;
            at.gain = is_firm ? T{} : t.all(1 / point.variance);
            at.read = is_firm ? t.nodes[point.node].read.x : t.all(point.size);
            // Further phases are checked against the first.
            if (point.bundle < 0 || k == f.bundles[point.bundle].first) unchecked = t.all(1);
            count -= is_firm ? unchecked : T{}, unchecked = is_firm ? T{} : unchecked;
        } else if (point.role == TAP) {
            at.ratio = at.read = t.has_shifts ? 1 + t.shifts[tap++] : at.ratio;
            at.variance = point.variance * larger(growth[GROWTHS - 1], t.all(1));
        } else {
            t.read(point.column, at.read, meter_weight);
            at.read /= point.size, at.variance = (1 / meter_weight + point.variance) / square(point.size);
            count += meter_weight > 0 ? t.all(1) : T{};
        }
    }
    t.figures[REDUNDANCY] = count;
}

// Sums the points' currents towards the sources, and drops the voltages away from them. Returns the largest change, squared.
template <class T, class Real> INLINE T sweep(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    T largest = {};
    for (int k = f.point_count - 1; k >= 0; k--) {
        const auto &point = f.points[k];
        if (point.role == TAP) t.points[k].i = t.points[k].i * t.scalars[point.scalar].ratio;
        if (point.role == WINDING) {
            const auto &bundle = f.bundles[point.bundle];
            for (int j = 0; j < bundle.above_count; j++) {
                Pair<T> &above = t.points[bundle.above + j].i;
                above = above + t.points[k].i.times(bundle.feeds[k - bundle.first][j].conj());
            }
        } else if (point.role != SOURCE) {
            t.points[point.parent].i = t.points[point.parent].i + t.points[k].i;
        }
    }
    for (int k = 0; k < f.point_count; k++) {
        const auto &point = f.points[k];
        if (point.role == SOURCE) continue;
        Pair<T> v = t.fed(k);
        if (point.role == TAP) {
            v = v * t.scalars[point.scalar].ratio;
        } else if (point.bundle < 0) {
            v = v - t.points[k].i.times(point.z_pu);
        } else {
            const auto &bundle = f.bundles[point.bundle];
            for (int j = 0; j < bundle.count; j++) v = v - t.points[bundle.first + j].i.times(bundle.z_pu[k - bundle.first][j]);
        }
        largest = larger(largest, (v - t.points[k].v).norm()), t.points[k].v = v;
    }
    return largest;
}

// The power flow of the forecast, by backward and forward sweeps, with compensating currents in the ties.
// Returns whether every snapshot settled.
template <class T, class Real> INLINE bool power_flow(Tile<T, Real> &t) {
    const auto &f = t.feeder;
    for (int k = 0; k < f.point_count; k++) t.points[k].v = {t.scalars[f.points[k].source].read, T{}};
    for (int n = 0; n < f.tie_count; n++) t.tie_currents[n] = Pair<T>{};
    // A snapshot that has settled keeps its currents, so that none depends on its neighbours.
    auto going = t.all(1) > 0;
    for (int round = 0; round < f.most_sweeps && any_lane(going); round++) {
        T change = {};
        for (int pass = 0; pass < (f.tie_count ? 2 : 1); pass++) {
            for (int k = 0; k < f.point_count; k++) {
                const auto &point = f.points[k];
                auto &at = t.points[k];
                if (!pass) {
                    Pair<T> drawn = at.v.times(point.shunt_pu);
                    if (point.load >= 0) drawn = drawn + t.per_power(at.v) * t.loads[point.load].s;
                    at.start_i = choose(going, drawn, at.start_i);
                }
                at.i = at.start_i;
            }
            for (int n = 0; n < f.tie_count; n++) {
                const auto &tie = f.ties[n];
                for (int m = 0; pass && m < f.tie_count; m++) {
                    Pair<T> gap = t.points[f.ties[m].from].v - t.points[f.ties[m].to].v.times(f.ties[m].ratio);
                    Pair<T> closing = gap.times(f.tie_admittance_pu[n * f.tie_count + m]);
                    t.tie_currents[n] = choose(going, t.tie_currents[n] + closing, t.tie_currents[n]);
                }
                t.points[tie.from].i = t.points[tie.from].i + t.tie_currents[n];
                t.points[tie.to].i = t.points[tie.to].i - t.tie_currents[n].times(tie.ratio.conj());
            }
            change = larger(change, sweep(t));
        }
        going &= change > square(f.rules->sweep_tolerance_pu);
    }
    for (int k = 0; k < f.point_count; k++) t.points[k].start_v = t.points[k].v, t.points[k].start_i = t.points[k].i;
    return !any_lane(going);
}
