//! The covariance matrix of the reported coefficients.

use serde::{Deserialize, Serialize};

use crate::design::triangle;
use crate::linalg::{Gram, Inverse, Watch, add_scaled, dot, orthogonalise};

/// A model keeps the matrix of up to this many coefficients, and each of its groups that of up to so many.
pub const MOST_COVARIED: usize = 1000;
pub const MOST_COVARIED_IN_A_GROUP: usize = 50;
/// A coefficient adds nothing to earlier ones if they leave less than this share of its variance.
const ROUNDING: f64 = 1e-12;

/// The covariance of the coefficients that have standard errors, in the order in which they are reported.
///
/// The intercept's place is taken by the predictor at the `centres`. About 0 the variance of a prediction would be a small
/// difference of large numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Covariance {
    pub lower: Vec<f64>,
    /// There is one for each coefficient. They are all 0 unless the first is the intercept.
    pub centres: Vec<f64>,
}

/// A coefficient as a linear combination of those that a solver has.
pub type Combination = Vec<(usize, f64)>;

pub fn spread(parts: &[(usize, f64)], length: usize) -> Vec<f64> {
    let mut v = vec![0.0; length];
    parts.iter().for_each(|&(at, part)| v[at] += part);
    v
}

/// The coefficients whose covariance is wanted, and the inverse of the information.
pub struct Bread<'a> {
    pub inverse: &'a Inverse,
    /// How many coefficients the solver has.
    pub size: usize,
    /// These two are as in a [`Covariance`].
    combinations: Vec<Combination>,
    pub centres: Vec<f64>,
}

impl<'a> Bread<'a> {
    pub fn new(
        inverse: &'a Inverse,
        size: usize,
        mut combinations: Vec<Combination>,
        centres: Vec<f64>,
    ) -> Self {
        let moved = combinations
            .iter()
            .zip(&centres)
            .filter(|it| *it.1 != 0.0)
            .flat_map(|(parts, by)| parts.iter().map(move |it| (it.0, by * it.1)));
        let moved = Vec::from_iter(moved);
        if let Some(first) = combinations.first_mut().filter(|_| !moved.is_empty()) {
            *first = spread(&[&first[..], &moved].concat(), size)
                .into_iter()
                .enumerate()
                .filter(|it| it.1 != 0.0)
                .collect();
        }
        Self { inverse, size, combinations, centres }
    }

    /// Returns H⁻¹a for each combination a. It is not a number if the solve was cut short.
    pub fn solved(&self, watch: &dyn Watch) -> impl Iterator<Item = Vec<f64>> {
        self.combinations.iter().map(|parts| {
            let solved =
                watch.goes_on().then(|| self.inverse.solve(&spread(parts, self.size), watch));
            solved.filter(|it| it.is_whole).map_or_else(|| vec![f64::NAN; self.size], |it| it.x)
        })
    }

    /// Returns for each combination a the size of its own clustered score, given the squared scores of the solver's
    /// coefficients. That is their sum over the parts of a, times aᵀH⁻¹a, and so is in the units of the dispersion.
    pub fn sizes_of_scores(&self, squares: &[f64], watch: &dyn Watch) -> Vec<f64> {
        let size = |(solved, parts): (Vec<f64>, &Combination)| {
            let variance: f64 = parts.iter().map(|&(at, part)| part * solved[at]).sum();
            variance * parts.iter().map(|&(at, part)| part * part * squares[at]).sum::<f64>()
        };
        self.solved(watch).zip(&self.combinations).map(size).collect()
    }

    /// Returns `factor` times H⁻¹, or with `meat` M times H⁻¹MH⁻¹.
    pub fn covariance(&self, meat: Option<&Gram>, factor: f64, watch: &dyn Watch) -> Covariance {
        let (mut lower, mut earlier) =
            (Vec::with_capacity(triangle(self.centres.len())), Vec::new());
        for (row, own) in self.solved(watch).enumerate() {
            let Some(product) = meat.map(|it| it.times(&own)) else {
                lower.extend(
                    self.combinations[..=row]
                        .iter()
                        .map(|parts| factor * parts.iter().map(|it| it.1 * own[it.0]).sum::<f64>()),
                );
                continue;
            };
            earlier.push(own);
            lower.extend(earlier.iter().map(|it| factor * dot(it, &product)));
        }
        Covariance { lower, centres: self.centres.clone() }
    }
}

impl Covariance {
    pub fn size(&self) -> usize {
        self.centres.len()
    }

    pub fn get(&self, a: usize, b: usize) -> f64 {
        self.lower[triangle(a.max(b)) + a.min(b)]
    }

    pub fn is_sound(&self) -> bool {
        self.lower.len() == triangle(self.size())
            && self.lower.iter().chain(&self.centres).all(|it| it.is_finite())
    }

    /// Returns the same covariance about other centres. With those at 0, it is that of the coefficients themselves.
    pub fn about(mut self, centres: Vec<f64>) -> Self {
        let mut by = crate::linalg::difference(&centres, &self.centres);
        if by.iter().any(|&it| it != 0.0) {
            by[0] = 1.0;
            let first = Vec::from_iter(
                (0..self.size())
                    .map(|row| (0..self.size()).map(|it| self.get(row, it) * by[it]).sum::<f64>()),
            );
            (1..self.size()).for_each(|row| self.lower[triangle(row)] = first[row]);
            self.lower[0] = dot(&first, &by);
        }
        Self { centres, ..self }
    }

    pub fn about_zero(&self) -> Self {
        self.clone().about(vec![0.0; self.size()])
    }

    /// Returns the covariance of the coefficients at these ascending `places`.
    pub fn select(&self, places: &[usize]) -> Self {
        if places.len() == self.size() {
            return self.clone();
        }
        let all = self.about_zero();
        let lower = (0..places.len())
            .flat_map(|row| places[..=row].iter().map(move |&it| (places[row], it)))
            .map(|(a, b)| all.get(a, b));
        Self { lower: lower.collect(), centres: vec![0.0; places.len()] }
    }

    /// Returns vᵀV⁻¹v, where V is the covariance of the coefficients at `places`, unless V is not positive definite.
    pub fn inverse_form(&self, places: &[usize], v: &[f64]) -> Option<f64> {
        let (mut factor, mut solved) = (Vec::<Vec<f64>>::new(), Vec::new());
        for (&place, value) in places.iter().zip(v) {
            let mut line = Vec::new();
            for (earlier, &other) in factor.iter().zip(places) {
                line.push((self.get(place, other) - dot(&line, earlier)) / earlier[line.len()]);
            }
            let own = self.get(place, place);
            let pivot =
                Some(own - dot(&line, &line)).filter(|&it| it > ROUNDING * own.abs())?.sqrt();
            solved.push((value - dot(&line, &solved)) / pivot);
            line.push(pivot);
            factor.push(line);
        }
        Some(dot(&solved, &solved))
    }

    /// Returns the matrix with the negative eigenvalues of the coefficients' own covariance set to 0.
    pub fn clipped(self) -> Self {
        let size = self.size();
        if !self.is_sound()
            || self.inverse_form(&Vec::from_iter(0..size), &vec![0.0; size]).is_some()
        {
            return self;
        }
        // The result is (V + |V|) / 2. Once V's columns are orthogonal, each is an eigenvector times its eigenvalue.
        let mut plain = self.about_zero();
        let mut columns = Vec::from_iter(
            (0..size).map(|row| Vec::from_iter((0..size).map(|it| plain.get(row, it)))),
        );
        orthogonalise(&mut columns);
        plain.lower.iter_mut().for_each(|it| *it *= 0.5);
        for (column, length) in
            columns.iter().map(|it| (it, dot(it, it).sqrt())).filter(|it| it.1 > 0.0)
        {
            (0..size).for_each(|row| {
                add_scaled(
                    &mut plain.lower[triangle(row)..][..=row],
                    0.5 * column[row] / length,
                    column,
                )
            });
        }
        plain.about(self.centres)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clipping_keeps_the_positive_eigenvalues() {
        // The eigenvalues are 3, along (1, 1), and −1.
        let clipped = Covariance { lower: vec![1.0, 2.0, 1.0], centres: vec![0.0; 2] }.clipped();
        assert!(clipped.lower.iter().all(|it| (it - 1.5).abs() < 1e-14), "{clipped:?}");
    }
}
