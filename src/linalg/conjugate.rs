//! Preconditioned conjugate gradients (Hestenes and Stiefel, 1952).

use super::{Watch, add_scaled, dot};

pub struct Solved {
    pub x: Vec<f64>,
    /// Whether the residual came down as far as was asked.
    pub is_whole: bool,
}

/// Solves H·x = b until the residual, in the preconditioner's metric, is `share` of `b`. The terms
/// for which the preconditioner gives 0 stay at 0.
pub fn solve(
    times: impl Fn(&[f64]) -> Vec<f64>,
    precondition: impl Fn(&[f64]) -> Vec<f64>,
    b: &[f64],
    (share, most_steps): (f64, usize),
    watch: &dyn Watch,
) -> Solved {
    let (mut x, mut residual) = (vec![0.0; b.len()], b.to_vec());
    let mut direction = precondition(&residual);
    let mut size = dot(&residual, &direction);
    let enough = share * share * size;
    for _ in (0..most_steps).take_while(|_| watch.goes_on()) {
        if size <= enough {
            break;
        }
        let product = times(&direction);
        let length = size / dot(&direction, &product);
        if !(length > 0.0 && length.is_finite()) {
            break;
        }
        add_scaled(&mut x, length, &direction);
        add_scaled(&mut residual, -length, &product);
        let mut next = precondition(&residual);
        let before = std::mem::replace(&mut size, dot(&residual, &next));
        add_scaled(&mut next, size / before, &direction);
        direction = next;
    }
    Solved { x, is_whole: size <= enough }
}
