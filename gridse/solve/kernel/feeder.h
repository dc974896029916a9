// The twin as the kernel reads it, and the names of what it writes. `packing.py` lays these out, field for field.
#pragma once
#include "algebra.h"

constexpr int FACTORS = 4;
// The terms of the twin's doubt: each product of two among (1, the factors), and the loads' own variation.
constexpr int GROWTHS = (FACTORS + 1) * (FACTORS + 2) / 2 + 1;
constexpr int PANEL = 8, PHASES = 3;

enum Role { SOURCE, BRANCH, WINDING, TAP, P_METER, Q_METER, CURRENT_METER };
enum State { VM, VA, VM_STD, VA_STD, P, Q, P_STD, Q_STD, STATES };
enum Figure {
    CHI_SQUARE, REDUNDANCY, MISFIT, EVIDENCE, WORST, ODDNESS, ODDEST, DISTANCE, BEYOND, RESIDUAL, STEP, FINEST,
    LOG_DETERMINANT, FIGURES
};
enum Detail {
    V_REAL, V_IMAG, I_REAL, I_IMAG, START_I_REAL, START_I_IMAG, P_VARIANCE, Q_VARIANCE, I_VARIANCE, METERED,
    // Each of these is a score, and is followed by its variance.
    RATIO_SCORE, P_SCORE = RATIO_SCORE + 2, Q_SCORE = P_SCORE + 2, VM_SCORE = Q_SCORE + 2, VA_SCORE = VM_SCORE + 2,
    METER_SCORE = VA_SCORE + 2, NU_REAL = METER_SCORE + 2, NU_IMAG, DETAILS
};

// An index or a column of -1 is none. Indices are whole figures of the width of `Real`, so that nothing is padded.
template <class Real> struct Feeder {
    struct Index {
        alignas(Real) int value;
        INLINE operator int() const { return value; }
    };
    struct Point {
        Index role, parent, source, node, load, scalar, column, bundle;
        Pair<Real> z_pu, shunt_pu;
        Real base_pu, base_rad;
        // A source's usual magnitude, or a meter's unit; and the variance of that source, of a tap, or of a meter's misfit.
        Real size, variance;
    };
    // The phases of one place. `acting` is the place in it of a tap or a meter, and `feeds` are from the bundle above.
    struct Bundle {
        Index first, count, above, above_count, acting, is_total, has_impedance, has_shunts;
        Pair<Real> z_pu[PHASES][PHASES], shunt_pu[PHASES][PHASES], feeds[PHASES][PHASES];
    };
    struct Node {
        Index columns[2];
        Real low[2], high[2], doubt[2][GROWTHS], load_variance, blind_variance;
    };
    struct Load {
        Index point, columns[2], shift;
        Pair<Real> mean_mva;
        Symmetric<Real> own_covariance;
        Pair<Real> loadings_mva[FACTORS];
        Real size_mva;
        Pair<Real> stray_variance;
    };
    struct Tie {
        Index from, to;
        Pair<Real> ratio;
    };
    struct Channel {
        Real std_share, std_floor, lowest, highest, per_gain, excess_variance, noise_variance;
    };
    struct Rules {
        Real tail_degrees, chance_sigmas;
        Real weak_share, weak_source_pu, least_evidence, tolerance_pu, sweep_tolerance_pu, tie_pu;
        Real unbalance_variance;
    };
    // The DipDNN, whose counts are all zero unless its inverse is wanted.
    struct Inverse {
        struct Input {
            Index state;
            Real centre;
        };
        struct Bend {
            Real kink, gain, rounding;
        };
        struct Term {
            Index column;
            Real factor;
        };
        Word input_count, width, layer_count, sum_count, direction_count;
        const Input *inputs;
        const Real *matrices;
        const Bend *bends;
        const Term *terms;
        const int *ends, *picks;
    };
    Word point_count, node_count, load_count, scalar_count, tie_count;
    Word bundle_count, channel_count, shift_count, remainder_count, most_sweeps;
    const Point *points;
    const Node *nodes;
    const Load *loads;
    const Tie *ties;
    const Bundle *bundles;
    const Channel *channels;
    const Pair<Real> *tie_admittance_pu;
    const Real *remainder;  // for each direction: its warming, then its step at each point
    const Rules *rules;
    Inverse inverse;
};
