//! The negative binomial's deviance and likelihood, and the estimation of its θ.
//!
//! The log-likelihood is that at mu = y, less half the deviance. As θ rises the first part gains and
//! the second loses, and the best θ is where the two rates are equal. Their ratio is nearly linear in
//! 1/θ, so Newton's method is applied to that.

use fearless_simd::{Level, dispatch};

use super::deviance::RowLoss;
use super::likelihood::poisson_peak;
use super::math::{exp, ln, ln_ratio, polynomial};
use super::{Outcomes, ShapeSums, Tuning};

/// θ is at most this many times the mean count, at which the variance is Poisson's to six digits.
const MOST_THETA: f64 = 1e6;
const LEAST_THETA: f64 = 1e-12;
/// A smaller share of θ than this is lost in the rounding of the sums.
const LEAST_CHANGE: f64 = 1e-9;
/// Stirling's series is good to 1e-16 from here on.
const STIRLING_FROM: f64 = 15.0;
/// What depends on a whole count below this is worked out once for each batch.
const TABLED_COUNTS: usize = 256;

#[inline(always)]
pub fn row(theta: f64, eta: f64, y: f64) -> RowLoss {
    let mu = exp(eta);
    let (share, rest) = (mu / (mu + theta), theta / (mu + theta));
    let raised = ln_ratio(y + theta, y - mu, mu + theta);
    // This is ln(y/mu) less `raised`, and the two all but cancel when mu is far above θ.
    let of_count = if mu > theta {
        ln_ratio(y / (y + theta), rest * (y - mu) / (y + theta), share)
    } else {
        ln(y) - eta - raised
    };
    RowLoss {
        deviance: 2.0 * (y * of_count - theta * raised),
        slope: theta * share - y * rest,
        curvature: (y + theta) * share * rest,
        information: theta * share,
    }
}

/// Returns ln Γ(z) less Stirling's approximation, and its first two derivatives.
fn stirling_error(mut z: f64) -> [f64; 3] {
    let mut sums = [0.0; 3];
    while z < STIRLING_FROM {
        let (step, product) = (z.recip().ln_1p(), z * (z + 1.0));
        sums[0] += (z + 0.5) * step - 1.0;
        sums[1] += step - (z + 0.5) / product;
        sums[2] += 0.5 / (product * product);
        z += 1.0;
    }
    let (mut power, square) = (z.recip(), (z * z).recip());
    for (order, part) in [(1.0, 12.0), (3.0, -360.0), (5.0, 1260.0), (7.0, -1680.0), (9.0, 1188.0)]
    {
        let term = power / part;
        sums = [
            sums[0] + term,
            sums[1] - order * term / z,
            sums[2] + order * (order + 1.0) * term * square,
        ];
        power *= square;
    }
    sums
}

/// Returns, for each row, the log-probability of its count when the mean is that count, and the first
/// two derivatives of that by θ.
pub fn peaks(theta: f64, counts: &[f64]) -> impl Iterator<Item = [f64; 3]> {
    let (base, mut table) = (stirling_error(theta), vec![None; TABLED_COUNTS]);
    let peak = move |y: f64| {
        let (raised, product) = (stirling_error(theta + y), theta * (theta + y));
        [
            poisson_peak(y) - 0.5 * (y / theta).ln_1p() + (raised[0] - base[0]),
            0.5 * y / product + (raised[1] - base[1]),
            -0.5 * y * (2.0 * theta + y) / (product * product) + (raised[2] - base[2]),
        ]
    };
    counts.iter().map(move |&y| match table.get_mut(y as usize) {
        Some(known) if f64::from(y as u32) == y => *known.get_or_insert_with(|| peak(y)),
        _ => peak(y),
    })
}

/// Returns the rates at which the log-likelihood gains and loses with θ, each followed by its derivative.
pub fn sums(theta: f64, eta: &[f64], rows: &Outcomes) -> ShapeSums {
    /// The Taylor coefficients of (x − ln(1 + x)) / x², in powers of −x.
    const SERIES: [f64; 7] =
        [1.0 / 2.0, 1.0 / 3.0, 1.0 / 4.0, 1.0 / 5.0, 1.0 / 6.0, 1.0 / 7.0, 1.0 / 8.0];
    let mut losing = vec![[0.0; 2]; eta.len()];
    dispatch!(Level::new(), _ => for ((losing, &eta), &y) in losing.iter_mut().zip(eta).zip(&rows.target) {
        let mu = exp(eta);
        let x = (y - mu) / (theta + mu);
        let rate = if x.abs() < 0.01 { x * x * polynomial(&SERIES, -x) } else { x - ln((theta + y) / (theta + mu)) };
        *losing = [rate, -x * x / (theta + y)];
    });
    let mut sums = ShapeSums::default();
    for (row, (peak, losing)) in peaks(theta, &rows.target).zip(losing).enumerate() {
        sums.add([peak[1], peak[2], losing[0], losing[1]].map(|it| it * rows.weight_of(row)));
    }
    sums
}

/// Returns the θ that stands in for an infinite one.
pub fn most_theta(mean: f64) -> f64 {
    MOST_THETA * mean.max(1.0)
}

/// Returns the next θ, unless this one is within the tolerance of the best.
pub fn next_theta(
    theta: f64,
    &ShapeSums([gain, gain_slope, loss, loss_slope]): &ShapeSums,
    tuning: &Tuning,
) -> Option<f64> {
    let ratio = Some(gain / loss).filter(|it| it.is_normal() || *it == f64::INFINITY)?;
    // This is the derivative of the ratio by the logarithm of 1/θ.
    let slope = theta * ratio * (loss_slope / loss - gain_slope / gain);
    let factor =
        if slope > 0.0 && slope.is_finite() { 1.0 - (ratio - 1.0) / slope } else { ratio.recip() };
    let next = (theta / factor.max(0.0)).clamp(LEAST_THETA, most_theta(tuning.mean_target));
    let (change, information) =
        ((theta / next - 1.0).abs(), theta * loss * slope / tuning.mean_weight);
    // Half the tolerance is left for the coefficients.
    let is_near = information > 0.0 && change * information.sqrt() < 0.5 * tuning.tolerance;
    (!is_near && change > LEAST_CHANGE).then_some(next)
}

#[cfg(test)]
mod tests {
    use statrs::function::gamma::ln_gamma;

    use super::*;

    fn log_probability(theta: f64, mu: f64, y: f64) -> f64 {
        ln_gamma(y + theta) - ln_gamma(theta) - ln_gamma(y + 1.0)
            + y * (mu / (mu + theta)).ln()
            + theta * (theta / (mu + theta)).ln()
    }

    #[test]
    fn the_likelihood_and_its_derivatives_by_theta_are_those_of_the_definition() {
        for (theta, mu, y) in [
            (0.05, 3.0, 0.0),
            (0.7, 0.2, 2.0),
            (4.0, 900.0, 1234.5),
            (60.0, 5.0, 5.0),
            (60.0, 5.0, 9.0),
        ] {
            let peak = peaks(theta, &[y]).next().unwrap()[0];
            let found = peak - 0.5 * row(theta, f64::ln(mu), y).deviance;
            assert!((found - log_probability(theta, mu, y)).abs() < 1e-10, "{theta} {mu} {y}");
            let rows = Outcomes { target: vec![y], ..Outcomes::default() };
            let ShapeSums([gain, gain_slope, loss, loss_slope]) = sums(theta, &[mu.ln()], &rows);
            let step = 1e-2 * theta;
            let [low, at, high] =
                [theta - step, theta, theta + step].map(|it| log_probability(it, mu, y));
            assert!(
                ((high - low) / (2.0 * step) / (gain - loss) - 1.0).abs() < 1e-3,
                "{theta} {mu} {y}"
            );
            assert!(
                ((high - 2.0 * at + low) / (step * step) / (gain_slope - loss_slope) - 1.0).abs()
                    < 1e-3,
                "{theta} {mu} {y}"
            );
        }
    }
}
