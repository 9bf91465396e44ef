//! Building an ONNX graph. A tensor is known by its name, and one that is asked for twice is made once.

use std::cell::RefCell;
use std::collections::HashMap;

use prost::Message;
use twox_hash::XxHash3_128;

use super::proto::{Attribute, DOUBLE, GraphProto, INT64, NodeProto, TensorProto, ValueInfo};

pub const ML_DOMAIN: &str = "ai.onnx.ml";
/// This is what an encoder gives for a key that it lacks.
pub const ABSENT: i64 = -1;

pub type Tensor = String;

pub struct Graph {
    /// No column's name starts with this, and every other tensor's does.
    prefix: String,
    proto: RefCell<GraphProto>,
    known: RefCell<HashMap<u128, Tensor>>,
}

impl Graph {
    pub fn new(columns: &[&String]) -> Self {
        let longest =
            columns.iter().map(|it| it.len() - it.trim_start_matches('_').len()).max().unwrap_or(0);
        Self {
            prefix: "_".repeat(longest + 1),
            proto: RefCell::default(),
            known: RefCell::default(),
        }
    }

    /// Returns the name for what `message` makes, and whether it is new.
    fn name(&self, kind: u64, message: &impl Message) -> (Tensor, bool) {
        let mut known = self.known.borrow_mut();
        let count = known.len();
        let name = known
            .entry(XxHash3_128::oneshot_with_seed(kind, &message.encode_to_vec()))
            .or_insert_with(|| format!("{}{count}", self.prefix))
            .clone();
        (name, known.len() > count)
    }

    pub fn input(&self, name: &str, elem_type: i32) -> Tensor {
        let info = ValueInfo::new(name, elem_type, None);
        let is_new = self.name(0, &info).1;
        self.proto.borrow_mut().input.extend(is_new.then_some(info));
        name.to_owned()
    }

    pub fn first_input(&self) -> Option<Tensor> {
        self.proto.borrow().input.first().map(|it| it.name.clone())
    }

    fn constant(&self, tensor: TensorProto) -> Tensor {
        let (name, is_new) = self.name(1, &tensor);
        self.proto
            .borrow_mut()
            .initializer
            .extend(is_new.then(|| TensorProto { name: name.clone(), ..tensor }));
        name
    }

    pub fn numbers(&self, double_data: Vec<f64>) -> Tensor {
        self.constant(TensorProto {
            dims: vec![double_data.len() as i64],
            data_type: DOUBLE,
            double_data,
            ..TensorProto::default()
        })
    }

    pub fn integers(&self, int64_data: Vec<i64>) -> Tensor {
        self.constant(TensorProto {
            dims: vec![int64_data.len() as i64],
            data_type: INT64,
            int64_data,
            ..TensorProto::default()
        })
    }

    /// This and [`Graph::integer`] have the shape [1], which is broadcast to every row.
    pub fn number(&self, value: f64) -> Tensor {
        self.numbers(vec![value])
    }

    pub fn integer(&self, value: i64) -> Tensor {
        self.integers(vec![value])
    }

    pub fn node(
        &self,
        domain: &str,
        op: &str,
        inputs: &[&Tensor],
        attribute: Vec<Attribute>,
    ) -> Tensor {
        let input = inputs.iter().copied().cloned().collect();
        let node = NodeProto {
            input,
            output: Vec::new(),
            op_type: op.to_owned(),
            attribute,
            domain: domain.to_owned(),
        };
        let (name, is_new) = self.name(2, &node);
        self.proto
            .borrow_mut()
            .node
            .extend(is_new.then(|| NodeProto { output: vec![name.clone()], ..node }));
        name
    }

    pub fn op(&self, op: &str, inputs: &[&Tensor]) -> Tensor {
        self.node("", op, inputs, Vec::new())
    }

    pub fn cast(&self, x: &Tensor, to: i32) -> Tensor {
        self.node("", "Cast", &[x], vec![Attribute::int("to", to.into())])
    }

    pub fn pick(&self, test: &Tensor, yes: &Tensor, no: &Tensor) -> Tensor {
        self.op("Where", &[test, yes, no])
    }

    pub fn is(&self, x: &Tensor, value: i64) -> Tensor {
        self.op("Equal", &[x, &self.integer(value)])
    }

    /// Returns `high` · `radix` + `low`, for integers.
    pub fn joined(&self, high: &Tensor, radix: usize, low: &Tensor) -> Tensor {
        self.op("Add", &[&self.op("Mul", &[high, &self.integer(radix as i64)]), low])
    }

    /// Returns each row's value, by its index. [`ABSENT`] picks the last.
    pub fn gather(&self, values: impl IntoIterator<Item = f64>, index: &Tensor) -> Tensor {
        self.op("Gather", &[&self.numbers(values.into_iter().collect()), index])
    }

    /// Returns the value of each row's key, or `default`. There must be some keys.
    pub fn encode(&self, x: &Tensor, keys: Attribute, values: Vec<i64>, default: i64) -> Tensor {
        self.node(
            ML_DOMAIN,
            "LabelEncoder",
            &[x],
            vec![
                keys,
                Attribute::ints("values_int64s", values),
                Attribute::int("default_int64", default),
            ],
        )
    }

    /// Returns how many of the ascending `marks` each `x` is past, by a binary search. `test` is `Greater` or `GreaterOrEqual`.
    pub fn rank(&self, x: &Tensor, test: &str, marks: &[f64]) -> Tensor {
        let size = (marks.len() + 1).next_power_of_two();
        let marks = self.numbers(
            [0.0]
                .iter()
                .chain(marks)
                .copied()
                .chain(std::iter::repeat(f64::NAN))
                .take(size)
                .collect(),
        );
        (0..size.ilog2()).rev().fold(self.integer(0), |rank, step| {
            let further = self.op("Add", &[&rank, &self.integer(1 << step)]);
            self.pick(
                &self.op(test, &[x, &self.op("Gather", &[&marks, &further])]),
                &further,
                &rank,
            )
        })
    }

    pub fn finish(self, result: Tensor, output: ValueInfo) -> GraphProto {
        let mut proto = self.proto.into_inner();
        proto.node.push(NodeProto {
            input: vec![result],
            output: vec![output.name.clone()],
            op_type: "Identity".to_owned(),
            ..NodeProto::default()
        });
        GraphProto { name: "streamfit".to_owned(), output: vec![output], ..proto }
    }
}
