//! Converting between a format's frozen types and the working types.
//!
//! The conversions name every field and variant. So a change to a working type does not compile
//! until its author has decided how it is stored.

use std::collections::{BTreeMap, BTreeSet};

/// The working value, or what is wrong with the stored one.
pub type Thawed<T> = Result<T, String>;

/// A stored form of the working type `W`.
pub trait Frozen<W> {
    fn freeze(working: &W) -> Self;
    fn thaw(self) -> Thawed<W>;
}

macro_rules! stored_as_they_are {
    ($($plain:ty),+) => {$(
        impl Frozen<$plain> for $plain {
            fn freeze(working: &$plain) -> Self {
                working.clone()
            }

            fn thaw(self) -> Thawed<$plain> {
                Ok(self)
            }
        }
    )+};
}

stored_as_they_are!(bool, i64, u32, u64, usize, f64, String, [i64; 3], [f64; 2], BTreeSet<String>);

impl<W, F: Frozen<W>> Frozen<BTreeMap<String, W>> for BTreeMap<String, F> {
    fn freeze(working: &BTreeMap<String, W>) -> Self {
        working.iter().map(|(key, value)| (key.clone(), F::freeze(value))).collect()
    }

    fn thaw(self) -> Thawed<BTreeMap<String, W>> {
        self.into_iter().map(|(key, value)| Ok((key, value.thaw()?))).collect()
    }
}

impl<V, W, E: Frozen<V>, F: Frozen<W>> Frozen<(V, W)> for (E, F) {
    fn freeze(working: &(V, W)) -> Self {
        (Frozen::freeze(&working.0), F::freeze(&working.1))
    }

    fn thaw(self) -> Thawed<(V, W)> {
        Ok((self.0.thaw()?, self.1.thaw()?))
    }
}

impl<W, F: Frozen<W>> Frozen<Option<W>> for Option<F> {
    fn freeze(working: &Option<W>) -> Self {
        working.as_ref().map(F::freeze)
    }

    fn thaw(self) -> Thawed<Option<W>> {
        self.map(F::thaw).transpose()
    }
}

impl<W, F: Frozen<W>> Frozen<Vec<W>> for Vec<F> {
    fn freeze(working: &Vec<W>) -> Self {
        working.iter().map(F::freeze).collect()
    }

    fn thaw(self) -> Thawed<Vec<W>> {
        self.into_iter().map(F::thaw).collect()
    }
}

/// Converts a frozen struct whose fields are those of a working one.
macro_rules! same_fields {
    ($frozen:ty = $working:path { $($field:ident),+ $(,)? }) => {
        impl Frozen<$working> for $frozen {
            fn freeze(working: &$working) -> Self {
                Self { $($field: Frozen::freeze(&working.$field)),+ }
            }

            fn thaw(self) -> Thawed<$working> {
                use $working as Working;
                Ok(Working { $($field: self.$field.thaw()?),+ })
            }
        }
    };
}

/// Converts a frozen enum whose variants are those of a working one.
macro_rules! same_variants {
    ($frozen:ty = $working:path { $($variant:ident $({ $($field:ident),+ })?),+ $(,)? }) => {
        impl Frozen<$working> for $frozen {
            fn freeze(working: &$working) -> Self {
                use $working as Working;
                match working {$(
                    Working::$variant $({ $($field),+ })? =>
                        Self::$variant $({ $($field: Frozen::freeze($field)),+ })?,
                )+}
            }

            fn thaw(self) -> Thawed<$working> {
                use $working as Working;
                Ok(match self {$(
                    Self::$variant $({ $($field),+ })? =>
                        Working::$variant $({ $($field: $field.thaw()?),+ })?,
                )+})
            }
        }
    };
}

pub(super) use {same_fields, same_variants};
