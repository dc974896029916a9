// The memory in which one tile of snapshots is solved, and the little arithmetic that every step needs.
#pragma once
#include "feeder.h"

template <class T, class Real> struct Tile {
    using Point = typename Feeder<Real>::Point;
    static constexpr Real PI = 3.14159265358979323846, TINY = 1e-30;

    struct AtPoint {
        Pair<T> v, i;  // where the problem is linearised; the current is that on the parent's side
        Pair<T> start_v, start_i;
        Port<T> port;  // the subtree's admittance Y, and in the end the point's Green's function R
    };
    struct Column {
        Dual<T> x, y;  // at the point, and into its branch
    };
    struct AtNode {
        Pair<T> read, weight, doubt, misfit;  // magnitude and angle
    };
    struct AtLoad {
        Pair<T> mean, s;  // before and after the redundant readings
        Symmetric<T> covariance;
        Pair<T> surprise, spread;  // how far each reading lies from what the other loads imply, and that variance
        Matrix<T> openness;        // the share of the mean that comes from the prior
    };
    struct AtScalar {  // a source, a tap or a flow meter: one unknown, mu
        T read, variance, ratio, gain, step;
        Dual<T> along, pull;
    };

    struct AtBundle {
        Block<T> between[PHASES];  // what its points' ports leave out: for the pairs 01, 02 and 12
        Dual<T> along[PHASES], pull[PHASES];
    };
    struct Front {  // the bundle that is being worked on
        Block<T> admittance[PHASES][PHASES], above[PHASES][PHASES], green[PHASES][PHASES];
        Block<T> first[PHASES][PHASES], second[PHASES][PHASES];
        Dual<T> duals[PHASES];
        T matrix[PHASES * PHASES], inverse[PHASES * PHASES];
    };

    // As local figures, these would each take a warp's room on a GPU thread's stack.
    struct Whole {
        T factor_precision[FACTORS * FACTORS], factor_covariance[FACTORS * FACTORS], growth[GROWTHS];
        T factor_volume;       // the determinant of their covariance
        T pivots, log_pivots;  // their product so far, in two parts, since logarithms are slow
    };

    const Feeder<Real> &feeder;
    Whole *whole;
    T *values, *stds, *shifts, *states, *figures, *details;
    T *sums, *hidden, *voltages, *gaps;  // the DipDNN's
    bool has_shifts = false;
    AtPoint *points;
    AtNode *nodes;
    AtLoad *loads;
    AtScalar *scalars;
    AtBundle *bundles;
    Front *front;
    Column *columns;  // for each point: the solution, then the response to each unknown of the border
    T *mus, *border, *border_inverse, *unknowns, *response;
    Pair<T> *tie_currents;
    Word size = 0;

    // With no memory, this only counts the `size` that is needed, in units of T. Tables are padded to whole `lanes`.
    INLINE Tile(const Feeder<Real> &f, T *memory, int lanes, bool has_details) : feeder(f) {
        auto take = [&](auto *&part, Word count) {
            part = reinterpret_cast<decltype(+part)>(memory ? memory + size : memory);
            size += count * (sizeof(*part) / sizeof(T));
        };
        Word width = FACTORS + f.remainder_count + 4 * f.tie_count;
        take(values, f.channel_count + lanes), take(stds, f.channel_count + lanes), take(shifts, f.shift_count + lanes + PANEL);
        take(states, STATES * f.node_count + lanes), take(figures, FIGURES + lanes), take(whole, 1);
        take(points, f.point_count), take(nodes, f.node_count), take(loads, f.load_count);
        take(scalars, f.scalar_count), take(mus, f.scalar_count * (1 + width)), take(tie_currents, f.tie_count);
        take(bundles, f.bundle_count), take(front, f.bundle_count > 0);
        take(border, width * width), take(border_inverse, width * width);
        take(unknowns, width), take(response, width);
        take(columns, f.point_count * (1 + width));
        const auto &net = f.inverse;
        take(sums, net.input_count + net.sum_count), take(hidden, 3 * (net.width + PANEL) + net.direction_count);
        take(voltages, net.width ? 2 * f.node_count + PANEL : 0), take(gaps, net.width ? 2 * f.node_count : 0);
        details = nullptr;
        if (has_details) take(details, DETAILS * f.point_count);
    }

    // Nodes and loads are not in the order of their points, so a walk along the tree fetches them this many points ahead.
    static constexpr int AHEAD = 3;
    INLINE const Point &ahead(int k) const { return feeder.points[k + AHEAD < feeder.point_count ? k + AHEAD : k]; }
    INLINE void fetch_meters(const Point &point) const {
        if (point.node >= 0) fetch<1>(nodes + point.node, sizeof *nodes);
        if (point.load >= 0) fetch<1>(loads + point.load, sizeof *loads);
    }
    INLINE void fetch_readings(const typename Feeder<Real>::Index *columns) const {
        for (int part = 0; part < 2; part++)
            if (columns[part] >= 0) fetch<0>(values + columns[part], 1), fetch<0>((stds ? stds : values) + columns[part], 1);
    }
    INLINE void fetch_states(const Point &point) const {
        for (int state = 0; point.node >= 0 && state < STATES; state++) fetch<1>(states + state * feeder.node_count + point.node, 1);
    }

    static INLINE T all(Real x) { return x - T{}; }
    static INLINE Pair<T> all(Pair<Real> v) { return {all(v.x), all(v.y)}; }
    static INLINE Matrix<T> all(Matrix<Real> m) { return {all(m.a), all(m.b), all(m.c), all(m.d)}; }

    // A reading less its meter's gain, and the inverse of its variance; both are zero where there is none.
    INLINE void read(int column, T &value, T &weight) {
        value = weight = T{};
        if (column < 0) return;
        auto is_read = values[column] == values[column];
        if (!any_lane(is_read)) return;
        T size = absolute(values[column]);
        const auto &rule = feeder.channels[column];
        T std = larger(size * rule.std_share, all(rule.std_floor));
        if (stds) std = stds[column] == stds[column] ? stds[column] : std;
        if (rule.noise_variance > 0) {
            const T stated = square(std), least = stated < rule.noise_variance ? stated : all(rule.noise_variance);
            std = square_root(larger(stated + rule.excess_variance, least));
        }
        T fineness = std / larger(size, all(TINY));
        figures[FINEST] = is_read & (fineness < figures[FINEST]) ? fineness : figures[FINEST];
        // No meter is finer than this, and the weight cannot overflow.
        weight = is_read ? 1 / square(larger(std, all(1e-12))) : T{};
        value = weight > 0 ? values[column] * rule.per_gain : T{};
        // An impossible reading spoils its snapshot, which is then looked at more closely.
        figures[FINEST] = (values[column] < rule.lowest) | (values[column] > rule.highest) ? all(-1) : figures[FINEST];
    }

    static INLINE T wrapped(T angle_rad) {
        constexpr Real rounder = sizeof(Real) == sizeof(float) ? 0x1.8p23 : 0x1.8p52;
        return angle_rad - 2 * PI * ((angle_rad * (1 / (2 * PI)) + rounder) - rounder);
    }

    // By the series of the half angle, since a phasor lies near its point's own real axis.
    static INLINE T angle(Pair<T> v, T magnitude) {
        constexpr int terms = sizeof(Real) == sizeof(float) ? 6 : 18;
        T tangent = v.y / (magnitude + v.x), sum = T{};
        for (int n = terms - 1; n >= 0; n--) sum = Real(2) / (2 * n + 1) - tangent * tangent * sum;
        return tangent * sum;
    }

    // From a power to the current that it draws at a voltage. It is its own transpose.
    static INLINE Matrix<T> per_power(Pair<T> v) {
        Pair<T> u = v * (1 / v.norm());
        return {u.x, u.y, u.y, -u.x};
    }

    // The voltage at the top of a point's branch, before any tap.
    INLINE Pair<T> fed(int k) const {
        const Point &point = feeder.points[k];
        if (point.role != WINDING) return points[point.parent].v;
        const auto &bundle = feeder.bundles[point.bundle];
        Pair<T> v = {};
        for (int j = 0; j < bundle.above_count; j++) v = v + points[bundle.above + j].v.times(bundle.feeds[k - bundle.first][j]);
        return v;
    }
    // How far the voltages at which the problem is linearised break a branch's law, before any current.
    INLINE Pair<T> gap(int k) const {
        const Point &point = feeder.points[k];
        return (point.role == TAP ? fed(k) * scalars[point.scalar].ratio : fed(k)) - points[k].v;
    }
    // The voltage that one direction of the remainder adds in a point's branch.
    INLINE Pair<T> remainder(int k, int direction) const {
        const Real *row = feeder.remainder + direction * (1 + feeder.point_count);
        return points[k].v * row[1 + k] - points[k].i * (row[0] * feeder.points[k].z_pu.x);
    }

    // Calls `use` with each column that has a voltage in series with a point's branch, and that voltage.
    template <class Use> INLINE void each_offset(int k, int directions, Use use) const {
        use(0, gap(k));
        for (int direction = 0; direction < directions; direction++) use(1 + FACTORS + direction, remainder(k, direction));
    }

    // Counts a pivot towards the log-determinant, which goes with the details.
    INLINE void pivot(T value) {
        if (!details) return;
        T &pivots = whole->pivots;
        pivots *= absolute(value);
        if (any_lane((pivots > Real(1e6)) | (pivots < Real(1e-6)))) whole->log_pivots += logarithm(pivots), pivots = all(1);
    }

    // That of a tap, or of a flow meter that is read, in the reading's own unit.
    INLINE void scalar_pivot(const Point &point) {
        const AtScalar &at = scalars[point.scalar];
        pivot(point.role == TAP ? at.variance / at.gain : at.gain != 0 ? square(point.size) / at.gain : all(1));
    }

    // A figure at the top of a branch is `along.with(y) + also.with(x)`, with the parent's x.
    static INLINE void figure_at(int role, Pair<T> v, Pair<T> i, Dual<T> &along, Dual<T> &also) {
        along = also = Dual<T>{};
        if (role == TAP) along.phasor = v, also.phasor = i;
        else if (role == P_METER) along.multiplier = v, also.multiplier = i;
        else if (role == Q_METER) along.multiplier = v.turned() * Real(-1), also.multiplier = i.turned();
        else along.multiplier = i * (1 / square_root(i.norm() + TINY));
    }

    // How the current of a point's own shunt and load follows its voltage, and that current's covariance: its port's a and b.
    INLINE void draw(int k) const {
        const Point &point = feeder.points[k];
        Matrix<T> slopes = all(multiplying_by(point.shunt_pu)), covariance = {T{}, T{}, T{}, T{}};
        if (point.load >= 0) {
            const Pair<T> v = points[k].v;
            const Matrix<T> to_current = per_power(v);
            const Pair<T> slope = (to_current * loads[point.load].s).times(v) * -(1 / v.norm());
            slopes = slopes + Matrix<T>{slope.x, slope.y, slope.y, -slope.x};
            covariance = to_current * loads[point.load].covariance.full() * to_current;
        }
        points[k].port.a = slopes, points[k].port.b = Symmetric<T>::of(covariance);
    }
};
