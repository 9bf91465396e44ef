//! The rules of the code's layout that the compiler does not enforce.

use std::fs;
use std::path::{Path, PathBuf};

/// The top-level modules from the ground up. Each may use only those before it.
const LAYERS: [&str; 27] = [
    "warning",
    "outcome",
    "error",
    "event",
    "paths",
    "random",
    "sync",
    "times",
    "loss",
    "design",
    "linalg",
    "stats",
    "solver",
    "infer",
    "formula",
    "filter",
    "spec",
    "source",
    "encode",
    "model",
    "export",
    "exec",
    "fit",
    "store",
    "jobs",
    "cli",
    "internals",
];

struct Source {
    path: PathBuf,
    module: String,
    /// The file's text without its comments and its unit tests.
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let source = |file: PathBuf| {
        let (path, text) =
            (file.strip_prefix(&root).unwrap().to_owned(), fs::read_to_string(&file).unwrap());
        let module = path.iter().next()?.to_str()?.trim_end_matches(".rs").to_owned();
        let lines = text.split("#[cfg(test)]\nmod tests {").next()?.lines();
        let code =
            Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        let is_layer =
            !["lib", "main", "testing"].contains(&&*module) && !path.ends_with("tests.rs");
        is_layer.then_some(Source { path, module, code })
    };
    files.filter(|it| it.extension().is_some_and(|it| it == "rs")).filter_map(source).collect()
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|it| !it.is_empty())
}

/// Returns the first name of each path that starts at the crate's root.
fn imports(code: &str) -> Vec<&str> {
    let heads = |rest: &'_ str| -> Vec<(usize, usize)> {
        let mut depth = 0;
        let mut starts = vec![0];
        for (at, letter) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (letter, depth) {
                (_, 0) => return starts.into_iter().map(|start| (start, at)).collect(),
                (',', 1) => starts.push(at),
                _ => {}
            }
        }
        vec![(0, rest.len())]
    };
    let paths = code.match_indices("crate::").map(|(at, root)| &code[at + root.len()..]);
    paths
        .flat_map(|rest| {
            heads(rest).into_iter().filter_map(|(from, to)| words(&rest[from..to]).next())
        })
        .collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    assert_eq!(imports("use crate::a::b; use crate::{c, d::{e, f},\n g,};"), ["a", "c", "d", "g"]);
    let height = |module: &str| LAYERS.iter().position(|it| *it == module);
    for Source { path, module, code } in sources() {
        let own = height(&module).unwrap_or_else(|| panic!("give {module} its place in LAYERS"));
        for import in imports(&code) {
            // A name that is no module is the public interface, which is above the jobs.
            let other = height(import).or(height("jobs").map(|it| it + 1));
            assert!(other <= Some(own), "{} uses {import}", path.display());
        }
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        assert!(!code.contains(&"super::".repeat(depth)), "{} climbs to the root", path.display());
    }
}

#[test]
fn only_the_loss_and_the_options_name_a_family_or_a_link() {
    // The stored model names the families and the links that its version can hold.
    let may_name_one =
        ["loss", "store/model", "spec/options.rs", "spec/check.rs", "cli/args/train.rs"];
    for Source { path, code, .. } in sources() {
        let names_one = ["Family::", "\"gaussian\" ", "\"binomial\"", "\"poisson\""]
            .iter()
            .any(|it| code.contains(it));
        assert!(
            !names_one || may_name_one.iter().any(|it| path.starts_with(it)),
            "{}",
            path.display()
        );
        let may_name_a_link = ["loss", "store/model"].iter().any(|it| path.starts_with(it));
        assert!(may_name_a_link || !code.contains("Link::"), "{}", path.display());
    }
}

#[test]
fn the_loop_over_rounds_names_no_solver_and_no_backend() {
    let names =
        ["Sgd", "Newton", "Gd", "Hashed", "Method", "Threads", "Cache", "Cluster", "Executors"];
    for Source { path, code, .. } in sources().into_iter().filter(|it| it.module == "fit") {
        assert_eq!(words(&code).find(|it| names.contains(it)), None, "in {}", path.display());
    }
}
