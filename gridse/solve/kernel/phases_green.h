// The Green's function down a bundle of coupled phases.
#pragma once
#include "phases.h"

template <class T, class Real> struct PhasesGreen : Phases<T, Real> {
    using Base = Phases<T, Real>;
    using Base::at, Base::bundle, Base::point, Base::t;
    using Blocks = typename Base::Blocks;

    INLINE void gather_above(Blocks &green) const {
        Block<T> &part = t.front->second[0][0];
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) {
                if (point(0).role == SOURCE) {
                    green[i][j] = Block<T>{{}, {this->source_covariance(i, j), T{}, T{}, T{}}, {}, {}};
                } else if (point(0).role != WINDING) {
                    this->get(point(i).parent, point(j).parent, green[i][j]);
                } else {
                    green[i][j] = Block<T>{};
                    for (int m = 0; m < bundle.above_count; m++)
                        for (int n = 0; n < bundle.above_count; n++) {
                            this->get(bundle.above + m, bundle.above + n, part);
                            this->turn(part, bundle.feeds[i][m], bundle.feeds[j][n].conj());
                            green[i][j] = green[i][j] + part;
                        }
                }
            }
    }

    INLINE void cross_impedance(const Blocks &above) const {
        Blocks &back = t.front->first, &inner = t.front->second;
        this->through_impedance(t.front->admittance, -1, back);
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) {
                inner[i][j] = Block<T>{-t.all(multiplying_by(bundle.z_pu[i][j])), {}, {}, -t.all(multiplying_by(bundle.z_pu[j][i].conj()))};
                for (int l = 0; l < bundle.count; l++) Base::template multiply<1>(inner[i][j], above[i][l], back[l][j]);
            }
        for (int i = 0; i < bundle.count; i++) {
            for (int l = 0; l < bundle.count; l++) back[l][i] = back[l][i].adjoint();
            for (int j = i; j < bundle.count; j++) {
                Block<T> &green = t.front->green[i][j];
                Base::template multiply<0>(green, back[0][i], inner[0][j]);
                for (int l = 1; l < bundle.count; l++) Base::template multiply<1>(green, back[l][i], inner[l][j]);
            }
        }
    }

    // Returns the response of the tap's or meter's unknown to itself.
    INLINE T cross_scalar(const Blocks &above) const {
        const T gain = this->scalar().gain;
        Dual<T> *crossed = t.front->duals;
        T own = gain;
        for (int i = 0; i < bundle.count; i++) {
            Dual<T> spread = {};
            for (int j = 0; j < bundle.count; j++) spread = spread + above[i][j] * at.pull[j];
            own -= square(gain) * spread.with(at.pull[i]), crossed[i] = spread * (-gain * this->ratio(i));
        }
        for (int i = 0; i < bundle.count; i++)
            for (int j = i; j < bundle.count; j++)
                t.front->green[i][j] = above[i][j] * (this->ratio(i) * this->ratio(j)) + Block<T>::outer_of(at.along[i], crossed[j]) +
                                       Block<T>::outer_of(crossed[i] - at.along[i] * own, at.along[j]);
        return own;
    }

    // Puts R in the place of Y, and leaves Y and the R above in the front. Returns what `cross_scalar` does, if it has one.
    OUTLINE T descend() const {
        T own = {};
        this->gather(t.front->admittance);
        if (point(0).role == SOURCE) this->weigh_source(t.front->admittance, [](T) {});
        gather_above(t.front->above);
        if (bundle.acting >= 0) own = cross_scalar(t.front->above);
        else if (bundle.has_impedance) cross_impedance(t.front->above);
        this->keep(bundle.acting >= 0 || bundle.has_impedance ? t.front->green : t.front->above);
        return own;
    }

    // The response to itself of a figure at the top of place k's branch, after `descend`.
    OUTLINE T response(int k, const Dual<T> &along, const Dual<T> &also) const {
        Dual<T> *pull = t.front->duals;
        for (int i = 0; i < bundle.count; i++) pull[i] = t.front->admittance[i][k] * along;
        T sum = along.with(pull[k]);
        pull[k] = pull[k] + also;
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < bundle.count; j++) sum += pull[i].with(t.front->above[i][j] * pull[j]);
        return sum;
    }

    // What its meter should read, in the tree's units.
    OUTLINE T metered() const {
        T sum = {};
        for (int i = 0; i < bundle.count; i++) {
            Dual<T> along, also;
            this->figure_at(i, along, also);
            sum += along.with(this->column(i, 0).y) + also.with(this->top(i, 0));
        }
        return sum;
    }

    // What a source's unbalance adds to the objective.
    OUTLINE T unbalance_cost() const {
        auto offset = [&](int i) { return t.points[bundle.first + i].v.x - point(i).size + this->column(i, 0).x.phasor.x; };
        T sum = {};
        for (int i = 0; i < bundle.count; i++)
            for (int j = 0; j < i; j++) sum -= this->balance(i, j) * square(offset(i) - offset(j));
        return sum;
    }
};
