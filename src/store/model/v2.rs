//! Version 2 of the model format: version 1, with how its columns are read, the effects of unseen levels of nested columns, a
//! table in which each level has its own weight, the sums that an update needs, more losses, groups and
//! classes, splines, pooled levels, the path of a cross-validation, absorbed effects, clusters and the covariance matrix.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::v1;

#[derive(Serialize, Deserialize)]
pub struct Model {
    #[serde(flatten)]
    pub response: Response,
    pub missing: v1::Missing,
    pub intercept: Option<v1::Estimate>,
    pub features: Vec<v1::Feature>,
    pub training: v1::Training,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measures: Option<Measures>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hashed: Option<v1::Hashed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conventions: Option<Conventions>,
    #[serde(default)]
    pub validation_rows: u64,
    /// For each code of warning, what it was about, with its share of the rows.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub warnings: BTreeMap<String, BTreeMap<String, f64>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_checked: bool,
    /// The column, if any, and the hash of the file of each finding that is accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accepted: Vec<(Option<String>, u64)>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub profiles: BTreeMap<String, Vec<(Profile, Standout)>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nested: Vec<Nesting>,
    /// This takes the place of version 1's `hashed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shrunk: Option<Shrunk>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub posterior: Option<Posterior>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<Members>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path: Vec<PathPoint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covariance: Option<Covariance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absorbed: Option<Absorbed>,
}

#[derive(Serialize, Deserialize)]
pub struct Measures {
    pub std_errors: StdErrors,
    pub rank: u64,
    pub deviance: f64,
    pub null_deviance: Option<f64>,
    pub dispersion: Option<f64>,
    pub pearson_dispersion: Option<f64>,
    pub log_likelihood: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StdErrors {
    Classical,
    Hc1,
    Cluster,
}

/// The lower triangle of the covariance of the estimates that have standard errors, in 64-bit floats. In the place of the
/// intercept is the intercept plus each estimate times its centre.
#[derive(Serialize, Deserialize)]
pub struct Covariance {
    pub lower: Packed,
    pub centres: Packed,
}

#[derive(Serialize, Deserialize)]
pub struct Absorbed {
    pub within_r2: Option<f64>,
    /// The 32-bit positions, among all the columns' effects, of the levels that had no event.
    pub separated: Packed,
    pub columns: Vec<AbsorbedColumn>,
}

#[derive(Serialize, Deserialize)]
pub struct AbsorbedColumn {
    pub feature: usize,
    /// The name of each level, ended by the byte 0xfe. The missing value's is the byte 0xff. They are in the order of a [`Column`]'s keys.
    pub levels: Packed,
    /// A 64-bit float for each.
    pub effects: Packed,
}

/// A spline's effective degrees of freedom, and the lower triangle of its coefficients' covariance.
#[derive(Serialize, Deserialize)]
pub struct Curve {
    pub edf: f64,
    pub covariance: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct PathPoint {
    pub l1: f64,
    pub l2: f64,
    pub loss: f64,
    pub std_error: f64,
    pub nonzero: u64,
    pub approximate: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Response {
    pub family: Family,
    /// The link, unless it is the family's usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Link>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_theta: Option<f64>,
    pub target: v1::Expression,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positive: Option<v1::Positive>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposure: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    Tweedie { power: f64 },
    Huber { delta: f64 },
    Quasipoisson,
    NegativeBinomial { theta: Option<f64> },
    Quantile { quantile: f64 },
    Multinomial,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Identity,
    Logit,
    Log,
    Probit,
    Cloglog,
    Softmax,
}

/// The coefficients of each group, or of each class if there is no column `by`.
#[derive(Serialize, Deserialize)]
pub struct Members {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<v1::Variable>,
    pub all: Vec<Member>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub rows: u64,
    pub converged: bool,
    pub train_loss: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_theta: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measures: Option<Measures>,
    pub intercept: Option<v1::Estimate>,
    /// For each of the model's features, its effect and that of its missing values.
    pub effects: Vec<(v1::Effect, Option<v1::Estimate>)>,
    /// A class's weight for each level of the model's table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weights: Option<Packed>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub covariance: Option<Covariance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub curves: Vec<Curve>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standout {
    No,
    Pattern,
    Accepted,
}

/// A sample of one column in one file.
#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub rows: u32,
    pub present: u32,
    pub varied: u32,
    pub sized: u32,
    pub sizes: [i64; 3],
    pub range: [f64; 2],
}

#[derive(Serialize, Deserialize)]
pub struct Conventions {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub null: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: BTreeMap<String, Option<String>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub levels: BTreeMap<String, Naming>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub booleans: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub singles: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dates: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub paths: BTreeMap<String, Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unnormalised: Option<String>,
    /// These two are by the text of their variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bases: BTreeMap<String, Basis>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<String, Pool>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Basis {
    /// Each function is the natural cubic spline that has its values at the knots, and is straight outside them.
    Spline { knots: Vec<f64>, values: Vec<Vec<f64>>, roughness: Vec<f64> },
    /// With p₀ = 1, the functions are pⱼ₊₁ = ((x − centreⱼ)·pⱼ − normⱼ₋₁·pⱼ₋₁) / normⱼ.
    Polynomial { centres: Vec<f64>, norms: Vec<f64> },
}

/// Any level but those that are kept is the level `other`.
#[derive(Serialize, Deserialize)]
pub struct Pool {
    pub min_rows: u64,
    pub kept: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Naming {
    Numbers,
    Booleans,
    Text {
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        trims: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        null_words: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        text_words: Vec<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Nesting {
    pub child: usize,
    pub parent: usize,
    pub mean_effects: BTreeMap<String, f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Shrunk {
    pub bits: u32,
    pub prior_rows: f64,
    pub priors: Vec<Prior>,
    pub table: Table,
}

#[derive(Serialize, Deserialize)]
pub struct Prior {
    pub feature: usize,
    pub deviation: f64,
    pub rows: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Table(pub Vec<Column>);

#[derive(Serialize, Deserialize)]
pub struct Column {
    pub feature: usize,
    pub is_shared: bool,
    pub entries: u64,
    /// The name of each level, if the names are kept. The missing value's is null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub levels: Option<Vec<Option<String>>>,
    /// The key of each level: XXH3 of its name, XOR that of the feature's. The keys' top three bits
    /// ascend.
    pub keys: Packed,
    pub weights: Packed,
}

/// Little-endian numbers in Base64, cut into strings.
#[derive(Serialize, Deserialize)]
pub struct Packed(pub Vec<String>);

/// What an update needs of the rows so far: their sums at one point, in the terms of the run.
#[derive(Serialize, Deserialize)]
pub struct Posterior {
    /// For each file, three 64-bit hashes: of its contents, and of each filter that cut it or 0.
    pub files: Packed,
    /// Each table's id, name, version and digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<(u64, u64, i64, u64)>,
    /// The hash of each CSV file's name, and its size.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub texts: Vec<(u64, u64)>,
    #[serde(default)]
    pub has_loose_files: bool,
    /// Whether the fit had a penalty, and so read a missing number as 0 and not as its column's centre.
    pub is_penalised: bool,
    pub centres: Vec<Option<f64>>,
    /// The feature and the level of each term after the constant and the numeric ones.
    pub names: Vec<(usize, Option<String>)>,
    pub rows: u64,
    pub offset: f64,
    /// For each term, six 64-bit floats: its weight, Σ y, Σ x, Σ x², the largest |x|, and 1 if it had 32 bits.
    pub moments: Packed,
    pub coef: Packed,
    pub deviance: f64,
    pub clipped: f64,
    pub gradient: Packed,
    /// Parts of the Hessian's lower triangle: a 32-bit row and column, and a 64-bit float.
    pub gram: Packed,
    pub flat: Vec<Flat>,
    /// The other sums leave out the rows of these levels.
    pub separated: Vec<SeparatedLevel>,
    /// The null model's intercept, and its deviance, slope and curvature there.
    pub null: [f64; 4],
    pub pearson: f64,
    pub curvature: f64,
    /// The two sums whose ratio is the dispersion, and the two whose ratio is the intercept's bias.
    pub noise: [[f64; 2]; 2],
    /// There is one for each column of the model's table.
    pub columns: Vec<PosteriorColumn>,
}

#[derive(Serialize, Deserialize)]
pub struct SeparatedLevel {
    pub term: usize,
    pub slope: f64,
    /// The mean of each term in its rows, in the form of the Hessian's parts, whose columns are 0.
    pub means: Packed,
}

#[derive(Serialize, Deserialize)]
pub struct Flat {
    pub term: usize,
    pub direction: Packed,
    pub with_terms: Packed,
    pub with_directions: Packed,
}

#[derive(Serialize, Deserialize)]
pub struct PosteriorColumn {
    pub unit: f64,
    /// Each is a 32-bit float for each level, in the units of the weights and of `unit`.
    pub gradient: Packed,
    pub information: Packed,
}
