//! What each operator and function makes of single numbers. NaN is a null, and infinity is a result that is not finite.

use crate::formula::{Comparison, Function, Operator};

fn or_infinite(x: f64) -> f64 {
    if x.is_nan() { f64::INFINITY } else { x }
}

/// Applies `apply` to two finite operands. Otherwise a null (NaN) gives null and an infinity gives
/// infinity, so that no later step can hide either.
pub fn applied(a: f64, b: f64, apply: impl Fn(f64, f64) -> f64) -> f64 {
    if a.is_finite() && b.is_finite() { or_infinite(apply(a, b)) } else { a.abs() + b.abs() }
}

pub fn holds<T: PartialOrd>(how: Comparison, a: T, b: T) -> bool {
    match how {
        Comparison::Equal => a == b,
        Comparison::Unequal => a != b,
        Comparison::Less => a < b,
        Comparison::AtMost => a <= b,
        Comparison::Greater => a > b,
        Comparison::AtLeast => a >= b,
    }
}

pub fn implementation(function: Function) -> fn(f64) -> f64 {
    match function {
        Function::Identity => |x| x,
        Function::Log => f64::ln,
        Function::Log2 => f64::log2,
        Function::Log10 => f64::log10,
        Function::Log1p => f64::ln_1p,
        Function::Exp => f64::exp,
        Function::Sqrt => f64::sqrt,
        Function::Abs => f64::abs,
        Function::Floor => f64::floor,
        Function::Ceiling => f64::ceil,
    }
}

/// Applies `apply` to a finite operand, and lets any other through.
pub fn mapped(x: f64, apply: fn(f64) -> f64) -> f64 {
    if x.is_finite() { or_infinite(apply(x)) } else { x }
}

#[inline(always)]
pub fn operated(operator: Operator, a: f64, b: f64) -> f64 {
    match operator {
        Operator::Add => applied(a, b, |a, b| a + b),
        Operator::Subtract => applied(a, b, |a, b| a - b),
        Operator::Multiply => applied(a, b, |a, b| a * b),
        Operator::Divide => applied(a, b, |a, b| a / b),
        Operator::Power => applied(a, b, |a, b| if b == 2.0 { a * a } else { a.powf(b) }),
        Operator::Compare(how) => applied(a, b, |a, b| holds(how, a, b).into()),
        Operator::And | Operator::Or => {
            // As in SQL, one operand can decide the result even if the other is null.
            let settling = operator == Operator::Or;
            let settles = |x: f64| x.is_finite() && (x != 0.0) == settling;
            if settles(a) || settles(b) {
                settling.into()
            } else {
                applied(a, b, |_, _| (!settling).into())
            }
        }
    }
}
