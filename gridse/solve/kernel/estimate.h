// The whole estimate of one tile, from its `values` and `stds` to its `states`, `figures` and `details`.
#pragma once
#include "inverse.h"
#include "results.h"
#include "spread.h"
#include "start.h"

template <int WIDTH, class T, class Real> INLINE void settle(Tile<T, Real> &tile, int most_steps) {
    Results<T, Real, WIDTH> problem = {{tile, tile.feeder}};
    for (int step = 1;; step++) {
        auto going = problem.solve();
        if (step == most_steps || !any_lane(going)) break;
        problem.advance(going);
    }
    invert(tile.border, tile.border_inverse, problem.width(), [](T) {});
    problem.write();
}

template <class T, class Real> INLINE void estimate(Tile<T, Real> &tile, int most_steps) {
    tile.figures[FINEST] = tile.all(1), tile.figures[LOG_DETERMINANT] = T{};
    bool is_open = forecast(tile);
    weigh_readings(tile);
    const bool is_settled = power_flow(tile), is_analytic = tile.feeder.inverse.width;
    if (is_analytic && is_settled && !is_open && is_plain(tile)) spread_noise(tile);
    else if (tile.feeder.tie_count || tile.feeder.remainder_count) settle<-1>(tile, most_steps);
    else if (is_open) settle<FACTORS>(tile, most_steps);
    else settle<0>(tile, most_steps);
    if (is_analytic) follow_dipdnn(tile);
}
