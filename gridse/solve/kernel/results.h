// After the last step: the Green's function down the tree, and from it the error bars and the test of each reading.
#pragma once
#include "phases_green.h"
#include "step.h"

template <class T, class Real, int WIDTH> struct Results : Step<T, Real, WIDTH> {
    using Base = Step<T, Real, WIDTH>;
    using Base::columns, Base::f, Base::mus, Base::t, Base::width;
    using Point = typename Feeder<Real>::Point;

    // Voltmeters' variances count towards the determinant in this unit, so that their product seldom leaves its range.
    static constexpr Real USUAL_VARIANCE = 1e-6;
    T chi_square = {}, misfit = {}, evidence = {}, worst = {}, oddness = {}, oddest = {};
    T beyond = {}, moved = {}, misread = {}, voltmeters = {};

    // What the border adds to the response of a figure to itself, given the figure's value in each column.
    template <class Value> INLINE T through_border(Value value) const {
        T own[WIDTH > 0 ? WIDTH : 1], *response = WIDTH > 0 ? own : t.response, sum = {};
        for (int c = 0; c < width(); c++) {
            response[c] = value(1 + c);
            T row = t.border_inverse[c * width() + c] * response[c] / 2;
            for (int j = 0; j < c; j++) row += t.border_inverse[c * width() + j] * response[j];
            sum += row * response[c];
        }
        return -2 * sum;
    }

    INLINE T &state(int which, int node) const { return t.states[which * f.node_count + node]; }
    INLINE void detail(int which, int k, T first, T second) const {
        t.details[which * f.point_count + k] = first, t.details[(which + 1) * f.point_count + k] = second;
    }

    INLINE void accuse(int column, T squared, T support) {
        misfit = larger(misfit, squared);
        worst = support > evidence ? t.all(column) : worst, evidence = larger(support, evidence);
    }

    // A redundant reading's squared normalised residual. One that nothing else checks has no variance left, and passes.
    INLINE void test(int column, T score, T variance, T weight) {
        T squared = square(score) / larger(variance, Real(1e-5) * weight + t.TINY);
        accuse(column, squared, squared);
    }

    INLINE PhasesGreen<T, Real> phases(int k) const { return {Base::phases(f.points[k])}; }

    // A figure at the top of branch k, and its response to itself. That is its variance, or for a multiplier minus that.
    INLINE Pair<T> at_top(int k, int role, const Port<T> &admittance, const Port<T> &green_above) const {
        const int above = f.points[k].role == SOURCE ? k : f.points[k].parent;
        Dual<T> along, also;
        t.figure_at(role, t.points[above].v, t.points[k].i, along, also);
        auto value = [&](int c) { return along.with(columns(k)[c].y) + also.with(columns(above)[c].x); };
        if (f.points[k].bundle >= 0)
            return {value(0), phases(k).response(k - f.bundles[f.points[k].bundle].first, along, also) + through_border(value)};
        Dual<T> inside = admittance * along, pull = inside + also;
        return {value(0), along.with(inside) + pull.with(green_above * pull) + through_border(value)};
    }

    // A tap or a flow meter, whose unknown has this response to itself within the tree.
    INLINE void test_scalar(int k, T own) {
        const Point &point = f.points[k];
        const auto &at = t.scalars[point.scalar];
        const T mu = mus(point)[0];
        if (point.role == TAP) {
            chi_square += square(at.ratio + mu - at.read) / at.variance;
            return;
        }
        T variance = own - through_border([&](int c) { return mus(point)[c]; });
        chi_square += at.gain != 0 ? square(mu) * at.variance : T{};
        test(point.column, mu, variance, at.gain);
        if (t.details) detail(METER_SCORE, k, mu / point.size, variance / square(point.size));
    }

    INLINE Port<T> green_function(int k, const Port<T> &admittance) {
        const Point &point = f.points[k];
        if (point.role == SOURCE)
            chi_square += t.scalars[point.scalar].gain * square(t.points[k].v.x + columns(k)[0].x.phasor.x - point.size);
        if (point.bundle >= 0) {
            if (this->is_first(k)) {
                const T own = phases(k).descend();
                if (point.role == SOURCE) chi_square += phases(k).unbalance_cost();
                if (f.bundles[point.bundle].acting >= 0) test_scalar(k + f.bundles[point.bundle].acting, own);
            }
            return t.points[k].port;
        }
        if (point.role == SOURCE) return Port<T>{{}, {this->source_variance(k), T{}, T{}}, {}};
        const Port<T> &above = t.points[point.parent].port;
        if (point.role == BRANCH) {
            Block<T> back = admittance.full().times_impedance(point.z_pu * Real(-1)).plus_one(), inner = above.full() * back;
            Matrix<T> z = t.all(multiplying_by(point.z_pu));
            inner.a = inner.a - z, inner.d = inner.d - z.transposed();
            return Port<T>::of(back.adjoint() * inner);
        }
        const auto &at = t.scalars[point.scalar];
        Dual<T> spread = above * at.pull;
        T own = at.gain - square(at.gain) * spread.with(at.pull);
        test_scalar(k, own);
        Dual<T> crossed = spread * (-at.gain * at.ratio);
        return above * square(at.ratio) + Port<T>::outer_of(at.along, crossed) +
               Port<T>::outer_of(crossed - at.along * own, at.along);
    }

    INLINE void voltage(int k, const Port<T> &green) {
        const Point &point = f.points[k];
        const auto &node = f.nodes[point.node];
        auto &at = t.nodes[point.node];
        Pair<T> start = t.points[k].v, step = columns(k)[0].x.phasor, v = start + step;
        T magnitude = square_root(v.norm()), per_norm = 1 / start.norm();
        Pair<T> slopes[2] = {start * (square_root(per_norm) * point.base_pu), start.turned() * per_norm};
        Pair<T> estimate = {magnitude * point.base_pu, t.angle(v, magnitude)};
        moved += (v - t.points[k].start_v).norm();
        UNROLL for (int part = 0; part < 2; part++) {
            Pair<T> slope = slopes[part];
            T variance = slope.dot(green.b.full() * slope), doubt = at.doubt[part], weight = at.weight[part];
            variance += through_border([&](int c) { return slope.dot(columns(k)[c].x.phasor); });
            if (any_lane(weight > 0)) {
                T left = weight > 0 ? at.misfit[part] - slope.dot(step) : T{}, score = weight * left;
                T score_variance = weight - square(weight) * variance, kept = larger(1 - weight * doubt, T{});
                chi_square += score * left, misread += square(left), voltmeters += weight > 0 ? t.all(1) : T{};
                test(node.columns[part], score, score_variance, weight);
                t.pivot(weight > 0 ? 1 / (weight * USUAL_VARIANCE) : t.all(1));
                if (t.details) detail(VM_SCORE + 2 * part, k, score, score_variance);
                // The voltmeter also shows some of the twin's own error at this node.
                estimate[part] += doubt * score, variance *= square(kept), doubt *= kept;
            }
            beyond = larger(beyond, larger(estimate[part] - node.high[part], node.low[part] - estimate[part]));
            if (!part) doubt += node.blind_variance;
            state(VM_STD + part, point.node) = square_root(larger(variance, T{}) + doubt) * (part ? 180 / t.PI : 1);
        }
        state(VM, point.node) = estimate.x, state(VA, point.node) = t.wrapped(estimate.y + point.base_rad) * (180 / t.PI);
    }

    // The prior's cost of a squared normalised distance. It grows only in proportion far out, as real loads have tails.
    static INLINE T tail_cost(T squared) { return 2 * square_root(1 + squared) - 2; }

    // A load's reading is wrong if the redundant readings say so. Its prior picks among loads that they cannot tell apart.
    INLINE void test_load(int column, T score, T variance, T surprise, T spread) {
        T per_spread = 1 / spread, odd = square(surprise) * per_spread;
        oddest = odd > oddness ? t.all(column) : oddest, oddness = larger(odd, oddness);
        variance = larger(variance, Real(1e-6) * per_spread);
        T change = (score - surprise * per_spread) / (variance + per_spread);
        T physics = change * (2 * score - variance * change);
        T support = physics + tail_cost(odd) - tail_cost(square(surprise + change) * per_spread);
        auto is_read = surprise != 0;
        accuse(column, is_read ? square(score) / variance : T{}, is_read & (physics > f.rules->least_evidence) ? support : T{});
    }

    // Returns the power at the point, and sets its variance.
    INLINE Pair<T> load(int k, const Port<T> &green, Pair<T> &variance) {
        const int n = f.points[k].load;
        Matrix<T> to_power = t.per_power(t.points[k].v), response = to_power * green.c.full() * to_power;
        auto scores = [&](int c) { return to_power * columns(k)[c].x.multiplier; };
        Pair<T> score = scores(0), score_variance = {-response.a, -response.d};
        UNROLL for (int part = 0; part < 2; part++) {
            score_variance[part] -= through_border([&](int c) { return scores(c)[part]; });
            if (t.details) detail(P_SCORE + 2 * part, k, score[part], score_variance[part]);
        }
        if (n < 0) return Pair<T>{};
        auto &at = t.loads[n];
        Matrix<T> covariance = at.covariance.full(), left = covariance + covariance * response * covariance;
        chi_square += score.dot(covariance * score), variance = {left.a, left.d};
        UNROLL for (int part = 0; part < 2; part++) {
            variance[part] += through_border([&](int c) {
                Pair<T> s = covariance * scores(c);
                return (c <= FACTORS ? s + this->loading(n, c - 1) : s)[part];
            });
            test_load(f.loads[n].columns[part], score[part], score_variance[part], at.surprise[part], at.spread[part]);
        }
        return this->power(n, score);
    }

    // What flows and training need of every point.
    INLINE void describe(int k, const Port<T> &admittance, const Port<T> &green_above) const {
        const auto &at = t.points[k];
        const auto &solved = columns(k)[0];
        Pair<T> v = at.v + solved.x.phasor, ratio = at_top(k, TAP, admittance, green_above), figures[3];
        for (int n = 0; n < 3; n++) figures[n] = at_top(k, P_METER + n, admittance, green_above);
        const int role = f.points[k].role;
        detail(V_REAL, k, v.x, v.y), detail(I_REAL, k, solved.y.phasor.x, solved.y.phasor.y);
        detail(START_I_REAL, k, at.start_i.x, at.start_i.y), detail(P_VARIANCE, k, figures[0].y, figures[1].y);
        const T metered = role < P_METER ? T{} : f.points[k].bundle < 0 ? figures[role - P_METER].x : phases(k).metered();
        detail(I_VARIANCE, k, figures[2].y, metered * f.points[k].size);
        detail(RATIO_SCORE, k, ratio.x, -ratio.y);
        detail(NU_REAL, k, solved.y.multiplier.x, solved.y.multiplier.y);
        for (int which = VM_SCORE; which <= METER_SCORE; which += 2)
            if (which < METER_SCORE || role < P_METER) detail(which, k, T{}, T{});
    }

    INLINE void write() {
        for (int k = 0; k < f.point_count; k++) {
            const Point &point = f.points[k];
            t.fetch_meters(t.ahead(k)), t.fetch_states(t.ahead(k));
            const Port<T> admittance = t.points[k].port, green = green_function(k, admittance);
            t.points[k].port = green;
            if (t.details) describe(k, admittance, point.role == SOURCE ? green : t.points[point.parent].port);
            Pair<T> s = {}, variance = {};
            if (point.load >= 0 || t.details) s = load(k, green, variance);
            if (point.node < 0) continue;
            voltage(k, green);
            UNROLL for (int part = 0; part < 2; part++) {
                if (point.role == SOURCE) {
                    Pair<T> infeed = at_top(k, P_METER + part, admittance, green);
                    s[part] = -infeed.x, variance[part] = infeed.y;
                }
                state(P + part, point.node) = s[part];
                state(P_STD + part, point.node) = square_root(larger(variance[part], T{}) + f.nodes[point.node].load_variance);
            }
        }
        for (int row = 0; WIDTH && row < FACTORS; row++)
            for (int c = 0; c < FACTORS; c++)
                chi_square += t.unknowns[row] * t.whole->factor_precision[row * FACTORS + c] * t.unknowns[c];
        for (int row = FACTORS; row < this->first_tie(); row++) chi_square += square(t.unknowns[row]);
        T *figures = t.figures;
        if (t.details) figures[LOG_DETERMINANT] = t.whole->log_pivots + logarithm(t.whole->pivots) + voltmeters * logarithm(t.all(USUAL_VARIANCE));
        figures[CHI_SQUARE] = chi_square, figures[MISFIT] = misfit, figures[EVIDENCE] = evidence, figures[WORST] = worst;
        figures[ODDNESS] = oddness, figures[ODDEST] = oddest, figures[BEYOND] = beyond;
        figures[RESIDUAL] = square_root(moved / Real(f.node_count) + misread / larger(voltmeters, t.all(1)));
    }
};
