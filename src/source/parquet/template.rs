//! The schema of one of a lake's files, which spares parsing it again for all those that have the same.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use parquet::file::metadata::{FileMetaData, KeyValue};
use parquet::schema::types::SchemaDescPtr;

#[derive(Default)]
pub struct Template(OnceLock<Parsed>);

struct Parsed {
    /// The footer's bytes up to the end of its schema.
    opening: Vec<u8>,
    stored: SchemaDescPtr,
    /// What else the Arrow schema follows from.
    notes: Option<Vec<KeyValue>>,
    is_of_table: bool,
    schema: SchemaRef,
}

impl Template {
    pub(super) fn is_empty(&self) -> bool {
        self.0.get().is_none()
    }

    /// Keeps a file's schema, unless another's has been kept.
    pub(super) fn offer(
        &self,
        opening: Vec<u8>,
        about: &FileMetaData,
        is_of_table: bool,
        schema: &SchemaRef,
    ) {
        let (stored, notes) = (about.schema_descr_ptr(), about.key_value_metadata().cloned());
        let _ = self.0.set(Parsed { opening, stored, notes, is_of_table, schema: schema.clone() });
    }

    /// Returns Parquet's schema of a footer, if it is the template's.
    pub(super) fn stored_like(&self, footer: &[u8]) -> Option<SchemaDescPtr> {
        self.0.get().filter(|it| footer.starts_with(&it.opening)).map(|it| it.stored.clone())
    }

    /// Returns the Arrow schema of a footer that was parsed with [`Template::stored_like`], if that is the same too.
    pub(super) fn schema_like(&self, about: &FileMetaData, is_of_table: bool) -> Option<SchemaRef> {
        let own = self.0.get().filter(|it| Arc::ptr_eq(&it.stored, &about.schema_descr_ptr()))?;
        (own.is_of_table == is_of_table && own.notes.as_ref() == about.key_value_metadata())
            .then(|| own.schema.clone())
    }
}
