//! The one-sided Jacobi method (Hestenes, 1958), which gives the same digits on any processor.

const MOST_SWEEPS: usize = 60;

/// Rotates the vectors among themselves until they are orthogonal, which keeps the sum of their outer products. They
/// are then that sum's eigenvectors, each times the root of its eigenvalue.
pub fn orthogonalise(vectors: &mut [Vec<f64>]) {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for _ in 0..MOST_SWEEPS {
        let mut has_rotated = false;
        for later in 1..vectors.len() {
            let (earlier, rest) = vectors.split_at_mut(later);
            for a in earlier {
                let b = &mut rest[0];
                let (of_a, of_b, shared) = (dot(a, a), dot(b, b), dot(a, b));
                if shared.abs() > 4.0 * f64::EPSILON * of_a.sqrt() * of_b.sqrt() {
                    let ratio = (of_b - of_a) / (2.0 * shared);
                    let tangent =
                        (ratio.abs() + (1.0 + ratio * ratio).sqrt()).recip().copysign(ratio);
                    let cosine = (1.0 + tangent * tangent).sqrt().recip();
                    for (a, b) in a.iter_mut().zip(b) {
                        (*a, *b) = (cosine * (*a - tangent * *b), cosine * (*b + tangent * *a));
                    }
                    has_rotated = true;
                }
            }
        }
        if !has_rotated {
            break;
        }
    }
}
