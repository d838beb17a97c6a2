use serde_json::json;

use super::bounded::MAX_DEPTH;
use super::{Excess, Format, check_xml};

const TOO_DEEP: &str = "it is nested more than 64 levels deep";

#[track_caller]
fn assert_refused(format: Format, text: &str, cause: &str) {
    let problem = format
        .parse(text)
        .expect_err("it must be refused")
        .to_string();
    assert!(problem.ends_with(cause), "{format:?}: {problem}");
}

/// Returns each way in which a format can nest, at this depth.
fn nested(depth: usize) -> Vec<(Format, String)> {
    let around = |open: &str, close: &str, count| open.repeat(count) + "1" + &close.repeat(count);
    let key = |parts| vec!["a"; parts].join(".");
    vec![
        (Format::Json, around("[", "]", depth)),
        (Format::Json, around("{\"a\":", "}", depth)),
        (Format::Toml, format!("a = {}", around("[", "]", depth - 1))),
        (
            Format::Toml,
            format!("a = {}", around("{ a = ", "}", depth - 1)),
        ),
        (Format::Toml, format!("{} = 1.5", key(depth))),
        (
            Format::Toml,
            format!("[{}]\n{} = 1", key(30), key(depth - 30)),
        ),
        (
            Format::Toml,
            format!("[[{}]]\n{} = 1", key(30), key(depth - 31)),
        ),
        (Format::Yaml, around("[", "]", depth)),
        (Format::Yaml, around("- ", "", depth)),
    ]
}

#[test]
fn every_format_nests_to_the_limit_and_no_further() {
    for (format, text) in nested(MAX_DEPTH) {
        assert!(format.parse(&text).is_ok(), "{text}");
    }
    for depth in [MAX_DEPTH + 1, 1000] {
        for (format, text) in nested(depth) {
            assert_refused(format, &text, TOO_DEEP);
        }
    }
    for (format, text) in nested(50_000) {
        assert!(format.parse(&text).is_err());
    }
}

#[test]
fn xml_nests_to_the_same_limit() {
    let check = |depth| {
        let text = "<a>".repeat(depth) + "text" + &"</a>".repeat(depth);
        check_xml(&roxmltree::Document::parse(&text).unwrap())
    };
    assert_eq!(check(MAX_DEPTH), Ok(()));
    assert_eq!([MAX_DEPTH + 1, 100_000].map(check), [Err(Excess::Depth); 2]);
}

#[test]
fn dotted_keys_in_inline_tables_count_together() {
    for count in [9, 60, 70, 79] {
        let tables = format!("{} = {{ ", vec!["a"; count].join(".")).repeat(count);
        assert_refused(
            Format::Toml,
            &format!("{tables}{}", "}".repeat(count)),
            TOO_DEEP,
        );
        assert_refused(Format::Toml, &tables, TOO_DEEP);
    }
}

#[test]
fn siblings_are_not_depth() {
    let table = |number| format!("[t{number}.b]\nc.d = [{{ e.f = 1.5 }}, {{ e = '[[.' }}]\n");
    let text: String = (0..200).map(table).collect();
    let expected = json!([{ "e": { "f": 1.5 } }, { "e": "[[." }]);
    assert_eq!(
        Format::Toml.parse(&text).unwrap()["t199"]["b"]["c"]["d"],
        expected
    );
}

#[test]
fn aliases_work_but_cannot_multiply_a_file() {
    assert_eq!(
        Format::Yaml.parse("a: &x [1]\nb: *x").unwrap(),
        json!({ "a": [1], "b": [1] })
    );
    assert_refused(Format::Yaml, "a: &x [*x]", TOO_DEEP);
    let uses = "*x,".repeat(10_000);
    for anchored in ["a".repeat(10_000), format!("[{}]", "1,".repeat(10_000))] {
        let text = format!("a: &x {anchored}\nb: [{uses}]");
        assert_refused(Format::Yaml, &text, "its aliases add more than 1 MiB to it");
    }
}

#[test]
fn what_would_take_a_parser_too_long_is_refused_before_it() {
    assert_refused(
        Format::Yaml,
        &"[".repeat(1 << 20),
        "more than 1000 opening brackets",
    );
    for format in [Format::Toml, Format::Yaml] {
        assert_refused(format, &"#".repeat(3 << 20), "larger than 2 MiB");
    }
}

#[test]
fn an_empty_file_holds_nothing() {
    let parsed = [Format::Json, Format::Toml, Format::Yaml].map(|format| format.parse("").unwrap());
    assert_eq!(parsed, [json!(null), json!({}), json!(null)]);
}
