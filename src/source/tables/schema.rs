//! A table's columns, and how each is found in a file that may have been written under other names.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::source::nodes::{Node, nodes};

/// A column as the log declares it.
#[derive(Clone)]
pub struct Declared {
    pub name: String,
    /// The field id that marks it in the files, if the table matches columns by id.
    pub id: Option<i64>,
    /// The names that it may have in a file with no field ids.
    pub stored_names: Vec<String>,
    /// For a struct, this is made from `children`.
    pub data_type: DataType,
    pub children: Vec<Declared>,
    /// Its value in the files that were written before it was added, unless that is null.
    pub default: Option<ArrayRef>,
}

pub struct TableColumn {
    /// Its children have been moved out, and its name is dotted.
    pub declared: Declared,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

/// The columns, depth first: a struct comes before its fields.
#[derive(Default)]
pub struct TableSchema {
    pub columns: Vec<TableColumn>,
    /// The same columns, as if they were those of a file.
    pub nodes: Arc<[Node]>,
    /// The place of each name, and then of each name in lower case.
    places: [HashMap<String, usize>; 2],
}

impl Declared {
    pub fn struct_of(children: &[Self]) -> DataType {
        DataType::Struct(children.iter().map(Self::field).collect())
    }

    fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone(), true)
    }

    /// Returns what tells the column apart from others, whatever it is renamed to.
    pub fn key(&self) -> String {
        self.id.map_or_else(|| self.stored_names.concat(), |id| id.to_string())
    }
}

impl TableSchema {
    pub fn new(columns: Vec<Declared>) -> Self {
        let fields = Vec::from_iter(columns.iter().map(Declared::field));
        let mut this = Self { nodes: nodes(&Schema::new(fields)).into(), ..Self::default() };
        columns.into_iter().for_each(|it| this.add(it, None));
        this
    }

    fn add(&mut self, mut declared: Declared, parent: Option<usize>) {
        let (at, children) = (self.columns.len(), std::mem::take(&mut declared.children));
        if let Some(parent) = parent.map(|it| &mut self.columns[it]) {
            declared.name = format!("{}.{}", parent.declared.name, declared.name);
            parent.children.push(at);
        }
        self.places[0].insert(declared.name.clone(), at);
        self.places[1].entry(declared.name.to_lowercase()).or_insert(at);
        self.columns.push(TableColumn { declared, parent, children: Vec::new() });
        children.into_iter().for_each(|it| self.add(it, Some(at)));
    }

    pub fn find_exactly(&self, name: &str) -> Option<usize> {
        self.places[0].get(name).copied()
    }

    /// Returns the place of the column `name`, in that letter case or else in any.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.places[0].get(name).or_else(|| self.places[1].get(&name.to_lowercase())).copied()
    }
}

/// The columns of one file.
pub struct Stored {
    nodes: Vec<Node>,
    by_id: HashMap<i64, usize>,
    /// The place of each field by its parent's path and its name, as it is and then in lower case.
    by_name: [HashMap<(Vec<usize>, String), usize>; 2],
}

impl Stored {
    pub fn new(schema: &Schema) -> Self {
        let nodes = nodes(schema);
        let id = |it: &Node| it.field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok();
        let by_id = nodes.iter().zip(0..).filter_map(|(it, at)| Some((id(it)?, at))).collect();
        let by_name = [str::to_owned, str::to_lowercase].map(|spelt: fn(&str) -> String| {
            let key = |it: &Node| (it.path[..it.path.len() - 1].to_vec(), spelt(it.field.name()));
            nodes.iter().map(key).zip(0..).collect()
        });
        Self { nodes, by_id, by_name }
    }

    pub fn has_ids(&self) -> bool {
        !self.by_id.is_empty()
    }

    /// Returns the column that stores the one at this place in `schema`, if the file has it.
    pub fn find(&self, schema: &TableSchema, at: usize) -> Option<&Node> {
        let TableColumn { declared, parent, .. } = &schema.columns[at];
        if let Some(id) = declared.id.filter(|_| self.has_ids()) {
            return self.by_id.get(&id).map(|&it| &self.nodes[it]);
        }
        let path = match parent {
            Some(parent) => self.find(schema, *parent)?.path.clone(),
            None => Vec::new(),
        };
        let named = |name: &String| {
            let exact = self.by_name[0].get(&(path.clone(), name.clone()));
            exact.or_else(|| self.by_name[1].get(&(path.clone(), name.to_lowercase())))
        };
        declared.stored_names.iter().find_map(named).map(|&it| &self.nodes[it])
    }
}
