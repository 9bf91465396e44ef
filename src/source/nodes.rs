//! A file's columns, with each field of a struct as a column of its own: `a.b`.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};

use super::Decoded;

/// Deepest nesting of structs whose fields still become columns.
const MOST_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub field: FieldRef,
    /// Index of the field in the file's schema, followed by its index in each nested struct.
    pub path: Vec<usize>,
    /// Indices of the Parquet leaf columns that store this column.
    pub leaves: Range<usize>,
}

/// Lists every column of `schema`, depth first: a struct comes before its fields.
pub fn nodes(schema: &Schema) -> Vec<Node> {
    let mut all = Vec::with_capacity(schema.fields().len());
    descend(schema.fields(), None, &mut all);
    all
}

fn descend(fields: &Fields, parent: Option<&Node>, all: &mut Vec<Node>) {
    let mut leaf = parent.map_or(0, |it| it.leaves.start);
    for (at, field) in fields.iter().enumerate() {
        let node = Node {
            name: parent
                .map_or_else(|| field.name().clone(), |it| format!("{}.{}", it.name, field.name())),
            field: field.clone(),
            path: [parent.map_or(&[][..], |it| &it.path), &[at]].concat(),
            leaves: leaf..leaf + leaves(field.data_type()),
        };
        leaf = node.leaves.end;
        match field.data_type() {
            DataType::Struct(children) if node.path.len() <= MOST_DEPTH => {
                all.push(node.clone());
                descend(children, Some(&node), all);
            }
            _ => all.push(node),
        }
    }
}

fn leaves(data_type: &DataType) -> usize {
    match children(data_type) {
        Some(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        None => 1,
    }
}

/// Returns the child fields of a struct, list or map type.
pub fn children(data_type: &DataType) -> Option<&[FieldRef]> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
    match data_type {
        Struct(fields) => Some(fields),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => {
            Some(std::slice::from_ref(item))
        }
        FixedSizeList(item, _) | Map(item, _) => Some(std::slice::from_ref(item)),
        _ => None,
    }
}

/// Returns the column at `path`, with a null wherever an enclosing struct is null.
pub fn pick(batch: &RecordBatch, path: &[usize]) -> Decoded<ArrayRef> {
    path[1..].iter().try_fold(batch.column(path[0]).clone(), |parent, &at| {
        let child = parent.as_struct().column(at);
        if parent.null_count() == 0 || child.data_type().is_null() {
            return Ok(child.clone());
        }
        let nulls = NullBuffer::union(parent.nulls(), child.nulls());
        Ok(make_array(child.to_data().into_builder().nulls(nulls).build()?))
    })
}
