use proptest::prelude::*;
use proptest::test_runner::Config;

use super::*;

/// Expands a formula and lists its terms, with `.` standing for p, q and r.
fn terms(text: &str) -> Result<String> {
    let formula = Formula::parse(text)?;
    let mut names = vec!["p".to_owned(), "q".to_owned(), "r".to_owned()];
    names.extend(formula.mentions.iter().map(|mention| mention.value.name()));
    let first = |name: &String| names.iter().position(|other| other == name).unwrap();
    let expansion = formula.expand(&Vec::from_iter(names[3..].iter().map(first)), &[0, 1, 2])?;
    let spell = |term: &Vec<usize>| Vec::from_iter(term.iter().map(|&it| &*names[it])).join(":");
    let intercept = expansion.intercept.then(|| "1".to_owned());
    Ok(Vec::from_iter(intercept.into_iter().chain(expansion.terms.iter().map(spell))).join(" "))
}

#[test]
fn terms_expand_by_the_rules_of_r() {
    for (formula, expected) in [
        ("y ~ a*b", "1 a b a:b"),
        ("y ~ a:b + c + b:a + c:c", "1 c a:b"),
        ("y ~ a*b*c - a:b:c", "1 a b c a:b a:c b:c"),
        ("y ~ (a + b + c)^2 - 1", "a b c a:b a:c b:c"),
        ("y ~ (a + b):(c + d)", "1 a:c a:d b:c b:d"),
        ("y ~ a*b:c", "1 a b:c a:b:c"),
        ("y ~ 0 + . - q", "p r"),
        ("y ~ -1 + a + 1", "1 a"),
        ("y ~ a + -1", "a"),
        ("y ~ .^2", "1 p q r p:q p:r q:r"),
        ("y ~ (a + b)^4000000000", "1 a b a:b"),
        ("y ~ 1", "1"),
        ("y>0~log( b+1 )+I(c**2)+`a b`+Sepal.Length", "1 log(b + 1) I(c^2) a b Sepal.Length"),
        (
            "y ~ I(-a^-2) + I((-a)^2) + I(a-(b-c)*1e-7)",
            "1 I(-a^-2) I((-a)^2) I(a - (b - c) * 1e-7)",
        ),
    ] {
        assert_eq!(terms(formula).unwrap(), expected, "{formula}");
    }
}

#[test]
fn an_error_points_at_its_place() {
    for (formula, place, says) in [
        ("y ~ a + + b", 8, "expected a column"),
        ("y ~ a^2", 5, "I(a^2)"),
        ("y ~ log(a", 9, "expected )"),
        ("é ~ lg(a)", 4, "no function"),
        ("y ~ a b", 6, "backticks"),
        ("y ~ I(a = 1)", 8, "=="),
        ("y ~ hour(t, tz='Paris')", 15, "no time zone"),
        ("y ~ `a", 4, "never closed"),
        ("y a", 2, "expected ~"),
        ("y ~ a:1", 6, "added"),
        ("y ~ ns(a, 3)", 4, "write s(x)"),
        ("y ~ log(s(a))", 8, "whole variable"),
        ("y ~ cut(a, 5)", 11, "its breaks"),
        ("y ~ s(a, k=2)", 11, "from 3 to 200"),
    ] {
        let message = terms(formula).unwrap_err().to_string();
        let mark = format!("\n    {formula}\n    {}^", " ".repeat(place));
        assert!(message.contains(says) && message.ends_with(&mark), "{message}");
    }
}

#[test]
fn nesting_and_expansion_are_limited() {
    let joined =
        |count: usize, by: &str| Vec::from_iter((0..count).map(|it| format!("x{it}"))).join(by);
    let within =
        |open: &str, depth: usize| format!("y ~ {}a{}", open.repeat(depth), ")".repeat(depth));
    for formula in [within("(", 200), within("abs(", 200), format!("y ~ {}", joined(2000, "+"))] {
        terms(&formula).unwrap();
    }
    for (formula, says) in [
        (within("(", 100_000), "nested"),
        (within("abs(", 100_000), "nested"),
        (format!("{}y ~ a", "-".repeat(100_000)), "nested"),
        (format!("y ~ I({})", joined(100_000, "+")), "nested"),
        (format!("y ~ I({})", joined(100_000, "^")), "nested"),
        (format!("y ~ {}", joined(40, "*")), "too many terms"),
        (format!("y ~ ({})^9", joined(60, "+")), "too many terms"),
    ] {
        let message = terms(&formula).unwrap_err().to_string();
        assert!(message.contains(says) && message.len() < 400, "{message}");
    }
}

fn expression() -> impl Strategy<Value = Expr> {
    let leaf = prop_oneof![
        "[a.`\\\\ 1é]{0,3}|TRUE|log".prop_map(Expr::Column),
        "[a'\\\\]{0,3}".prop_map(Expr::Text),
        prop::num::f64::POSITIVE.prop_map(Expr::Number),
    ];
    leaf.prop_recursive(6, 40, 2, |inner| {
        let inner = inner.prop_map(Box::new);
        let operator = prop::sample::select(expr::OPERATORS.map(|it| it.1).to_vec());
        prop_oneof![
            inner.clone().prop_map(Expr::Negative),
            inner.clone().prop_map(Expr::Not),
            inner
                .clone()
                .prop_map(|it| Expr::In(it, vec![Expr::Number(-1.5), Expr::Text("'".into())])),
            (inner.clone(), inner.clone())
                .prop_map(|(a, b)| Expr::Extreme { is_max: true, of: vec![*a, *b] }),
            (inner.clone(), inner.clone())
                .prop_map(|(a, b)| Expr::IfElse([*a.clone(), *b, *a].into())),
            inner.clone().prop_map(|it| Expr::Call(Function::Log, it)),
            (operator, inner.clone(), inner).prop_map(|(by, a, b)| Expr::Binary(by, a, b)),
        ]
    })
}

const PIECES: &[&str] = &[
    "s(",
    "cut(",
    "c(",
    "poly(",
    "pmin(",
    "ifelse(",
    "factor(",
    "%in%",
    "%",
    "k=",
    "min_rows=",
    "largest",
    "Inf",
    "right=",
    "TRUE",
    "|",
    "9e99",
    "a",
    "b",
    "a",
    "b",
    ".",
    "1",
    "0",
    "2",
    "1e",
    "3.5",
    "+",
    "+",
    "-",
    "*",
    ":",
    "/",
    "^",
    "(",
    "(",
    ")",
    ")",
    "~",
    ",",
    "=",
    "==",
    "<",
    "!",
    "&",
    "log(",
    "I(",
    "C(",
    "hour(",
    "ref=",
    "tz=",
    "'UTC'",
    "'",
    "`",
    "\\",
    " ",
    "é",
];

proptest! {
    #![proptest_config(Config { cases: Config::default().cases.max(20_000), ..crate::testing::seeded() })]

    #[test]
    fn any_text_is_read_or_refused(
        start in prop::sample::select(["", "y ~ ", "y ~ a + I(", "y ~ cut(a, c(", "y ~ C(a,", "y ~ s(a", "y ~ I(a %in% "].to_vec()),
        pieces in prop::collection::vec(prop::sample::select(PIECES.to_vec()), 0..10),
        junk in prop::option::weighted(0.1, ".{0,3}"),
    ) {
        let text = format!("{start}{}{}", pieces.concat(), junk.unwrap_or_default());
        match terms(&text) {
            Err(error) => prop_assert!(error.to_string().ends_with('^')),
            Ok(_) => for Mention { value, .. } in Formula::parse(&text).unwrap().mentions {
                prop_assert_eq!(Expr::try_from(value.to_string()), Ok(value));
            },
        }
    }

    #[test]
    fn an_expression_is_read_back_from_its_text(value in expression()) {
        prop_assert_eq!(Expr::try_from(value.to_string()), Ok(value));
    }
}
