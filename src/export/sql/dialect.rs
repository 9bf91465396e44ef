//! How each engine spells names, text and numbers.

/// An engine that runs SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// DuckDB.
    Duckdb,
    /// SQLite, with its maths functions.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// Spark SQL.
    Spark,
}

use Dialect::{Postgres, Spark, Sqlite};

impl Dialect {
    /// Returns whether the engine can put text in Unicode's composed form.
    pub(crate) fn composes_text(self) -> bool {
        Spelling(Some(self)).composed("").is_some()
    }
}

/// With no dialect, it is what DuckDB and SQLite have in common.
#[derive(Clone, Copy)]
pub struct Spelling(pub Option<Dialect>);

/// Writes a number with an exponent, as SQL reads a plain fraction as a decimal that can overflow.
pub fn number(value: f64) -> String {
    if value.is_sign_negative() { format!("({value:e})") } else { format!("{value:e}") }
}

fn quoted(text: &str, mark: &str) -> String {
    format!("{mark}{}{mark}", text.replace(mark, &mark.repeat(2)))
}

impl Spelling {
    /// Returns a column, or a field within the structs that `path` starts with.
    pub fn identifier(self, path: &[String]) -> String {
        let joined = |mark| Vec::from_iter(path.iter().map(|it| quoted(it, mark))).join(".");
        match self.0 {
            // SQLite has no structs. It takes a name in double quotes for a string if there is no such column.
            Some(Sqlite) => quoted(&path.join("."), "`"),
            // Spark would substitute a variable, even within a name.
            Some(Spark) if path.iter().any(|it| it.contains("${")) => {
                format!("IDENTIFIER({})", self.string(&joined("`")))
            }
            Some(Spark) => joined("`"),
            _ => joined("\""),
        }
    }

    pub fn string(self, text: &str) -> String {
        let escaped = || text.replace('\\', r"\\");
        match self.0 {
            Some(Spark) => format!("'{}'", escaped().replace('\'', r"\'").replace('$', r"\u0024")),
            // What a backslash means in a plain string depends on a setting.
            Some(Postgres) if text.contains('\\') => format!("E{}", quoted(&escaped(), "'")),
            _ => quoted(text, "'"),
        }
    }

    pub fn double(self, sql: &str) -> String {
        format!("CAST({sql} AS DOUBLE{})", if self.0 == Some(Spark) { "" } else { " PRECISION" })
    }

    pub fn text(self, sql: &str) -> String {
        format!("CAST({sql} AS {})", if self.0 == Some(Spark) { "STRING" } else { "VARCHAR" })
    }

    /// Returns 1 if the condition holds, and 0 if it does not.
    pub fn truth(self, condition: &str) -> String {
        self.double(&format!("CAST({condition} AS INTEGER)"))
    }

    /// Returns text without what Rust's `trim` drops.
    pub fn trimmed(self, text: &str) -> String {
        let spaces =
            self.string(&String::from_iter(('\0'..='\u{3000}').filter(|it| it.is_whitespace())));
        format!(
            "{}TRIM({text}, {spaces})",
            if matches!(self.0, Some(Postgres | Spark)) { "B" } else { "" }
        )
    }

    /// Returns text in Unicode's composed form, if the engine can.
    pub fn composed(self, text: &str) -> Option<String> {
        match self.0? {
            Dialect::Duckdb => Some(format!("NFC_NORMALIZE({text})")),
            Postgres => Some(format!("NORMALIZE({text}, NFC)")),
            Sqlite | Spark => None,
        }
    }

    /// Returns text that is ordered by its bytes.
    pub fn in_byte_order(self, text: String) -> String {
        if self.0 == Some(Postgres) { format!("({text} COLLATE \"C\")") } else { text }
    }

    /// PostgreSQL fails where others give 0 or infinity. Unlike `GREATEST` and `LEAST`, these functions keep a null.
    pub fn exp(self, x: &str) -> String {
        match self.0 {
            Some(Postgres) => format!("EXP(FLOAT8SMALLER(FLOAT8LARGER({x}, -6e2), 7e2))"),
            _ => format!("EXP({x})"),
        }
    }
}
