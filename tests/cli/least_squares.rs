//! Least squares by modified Gram-Schmidt, in memory: a method that shares nothing with the solvers.

pub struct Exact {
    pub estimates: Vec<f64>,
    pub std_errors: Vec<f64>,
    pub mse: f64,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The intercept, then a slope for each of `x`.
pub fn with_intercept(x: &[Vec<f64>], y: &[f64]) -> Exact {
    fit(&[&[vec![1.0; y.len()]], x].concat(), y)
}

pub fn fit(x: &[Vec<f64>], y: &[f64]) -> Exact {
    let width = x.len();
    // X = QR, with y as a last column. `r[j]` is column j of R.
    let (mut q, mut r): (Vec<Vec<f64>>, Vec<Vec<f64>>) = Default::default();
    for column in x.iter().map(Vec::as_slice).chain([y]) {
        let (mut rest, mut parts) = (column.to_vec(), Vec::new());
        for unit in &q {
            let part = dot(unit, &rest);
            rest.iter_mut().zip(unit).for_each(|(rest, unit)| *rest -= part * unit);
            parts.push(part);
        }
        let length = dot(&rest, &rest).sqrt();
        q.push(rest.iter().map(|value| value / length).collect());
        r.push([parts, vec![length]].concat());
    }
    let solve = |mut v: Vec<f64>| {
        for j in (0..width).rev() {
            v[j] /= r[j][j];
            (0..j).for_each(|i| v[i] -= r[j][i] * v[j]);
        }
        v
    };
    let squares = r[width][width].powi(2);
    let inverse: Vec<Vec<f64>> =
        (0..width).map(|j| solve((0..width).map(|i| f64::from(i == j)).collect())).collect();
    let variance = |i: usize| inverse.iter().map(|column| column[i].powi(2)).sum::<f64>();
    Exact {
        estimates: solve(r[width][..width].to_vec()),
        std_errors: (0..width)
            .map(|i| (variance(i) * squares / (y.len() - width) as f64).sqrt())
            .collect(),
        mse: squares / y.len() as f64,
    }
}

impl Exact {
    /// Each estimate is within a tenth of a standard error.
    #[track_caller]
    pub fn assert_matches(&self, estimates: &[f64]) {
        assert_eq!(estimates.len(), self.estimates.len());
        for (at, (got, exact)) in estimates.iter().zip(&self.estimates).enumerate() {
            let errors = (got - exact).abs() / self.std_errors[at];
            assert!(
                errors < 0.1,
                "coefficient {at} is {got}, {errors} standard errors from {exact}"
            );
        }
    }
}
