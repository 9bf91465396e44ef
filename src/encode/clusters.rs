//! The clusters that rows are in, for their standard errors; and the values by which `evaluate` splits them.

use arrow_array::Array;

use super::compute::Columns;
use super::factor::Factor;
use super::sets::Hasher;
use crate::error::Result;
use crate::formula::Expr;

/// The key of the rows whose cluster is null. Those are one cluster, unless missing values are dropped or refused.
pub const NULL_CLUSTER: u64 = 1;

/// Returns the key of each row's value in the column `name`.
pub(super) fn keys(name: &str, columns: &Columns) -> Result<Vec<u64>> {
    let (factor, hasher) = (columns.factor(&Expr::Column(name.to_owned()))?, Hasher::new(name));
    let of_levels = Vec::from_iter(
        factor
            .levels()
            .map(|it| it.map_or(NULL_CLUSTER, |_| hasher.hash(it).max(NULL_CLUSTER + 1))),
    );
    Ok(factor.codes.iter().map(|&code| of_levels[code as usize]).collect())
}

/// Returns each value among these ascending `rows` of a column, and the places in `rows` that have it.
pub fn rows_of_values(
    column: &dyn Array,
    rows: Option<&[u32]>,
) -> Result<Vec<(Option<String>, Vec<u32>)>> {
    let all = Factor::from_array(column)?;
    let factor = rows.map_or_else(|| all.clone(), |it| all.select(it));
    Ok(factor
        .rows_of_levels()
        .map(|(name, rows)| (name.map(|it| super::composed(it).into_owned()), rows))
        .collect())
}
