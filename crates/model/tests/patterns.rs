//! Subjects and patterns, against a matcher that tries everything.

use std::collections::BTreeSet;

use tabletide_model::{Code, Subject, Tree};

fn pattern(name: &str) -> Subject {
    Subject::pattern(name).unwrap()
}

/// Whether some text fits both, by trying each thing that a star could do.
fn texts_meet(a: &[u8], b: &[u8]) -> bool {
    match (a.split_first(), b.split_first()) {
        (None, None) => true,
        (Some((b'*', rest)), _) => texts_meet(rest, b) || (!b.is_empty() && texts_meet(a, &b[1..])),
        (_, Some((b'*', _))) => texts_meet(b, a),
        (Some((x, a)), Some((y, b))) => x.eq_ignore_ascii_case(y) && texts_meet(a, b),
        _ => false,
    }
}

fn naive(a: &[&str], b: &[&str]) -> bool {
    match (a, b) {
        ([], []) | (["..."], [_, ..]) | ([_, ..], ["..."]) => true,
        ([x, a @ ..], [y, b @ ..]) => texts_meet(x.as_bytes(), y.as_bytes()) && naive(a, b),
        _ => false,
    }
}

fn any_name(random: &mut fastrand::Rng) -> Subject {
    let stars = random.bool();
    let letters = &["a", "B", "b", "é", "*", "*"][..if stars { 6 } else { 4 }];
    let component = |random: &mut fastrand::Rng| {
        (0..random.usize(1..5)).map(|_| letters[random.usize(..letters.len())]).collect::<String>()
    };
    let mut components: Vec<_> = (0..random.usize(1..4)).map(|_| component(random)).collect();
    if random.u8(..8) == 0 {
        *components.last_mut().unwrap() = "...".into();
    }
    pattern(&components.join("/"))
}

#[test]
fn matching_agrees_with_a_naive_matcher() {
    let mut met = 0;
    for seed in 0..20 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (mut tree, mut names) = (Tree::default(), Vec::new());
        for _ in 0..150 {
            let name = any_name(random);
            names.retain(|other| *other != name);
            tree.change(&name, |value| *value = Some(name.to_string()));
            names.push(name);
            if random.u8(..4) == 0 {
                let gone = names.swap_remove(random.usize(..names.len()));
                assert!(tree.change(&gone, Option::take).is_some());
            }
        }
        for asked in (0..100).map(|_| any_name(random)) {
            let parts = |name| Vec::from_iter(Subject::components(name));
            let wanted = names.iter().filter(|name| naive(&parts(name), &parts(&asked)));
            let wanted: BTreeSet<_> = wanted.map(Subject::to_string).collect();
            let mut found = Vec::new();
            tree.meeting(&asked, |name| found.push(name.clone()));
            found.sort();
            assert!(found.iter().eq(&wanted), "seed {seed}, {asked}: {found:?} for {wanted:?}");
            assert!(names.iter().all(|name| name.meets(&asked) == wanted.contains(name.as_str())));
            met += found.len();
        }
        names.iter().for_each(|name| drop(tree.change(name, Option::take)));
        assert!(tree.is_empty());
    }
    assert!(met > 5000, "only {met} met");
}

#[test]
fn a_cover_meets_all_that_what_it_covers_does() {
    let (random, mut checked) = (&mut fastrand::Rng::with_seed(7), 0);
    let names: Vec<_> = (0..700).map(|_| any_name(random)).collect();
    let meet = |a: &Subject, b: &Subject| {
        naive(&Vec::from_iter(a.components()), &Vec::from_iter(b.components()))
    };
    for inner in &names {
        let met: Vec<_> = names.iter().filter(|name| meet(inner, name)).collect();
        assert!(inner.covers(inner));
        for outer in &names {
            if outer.covers(inner) {
                assert!(met.iter().all(|name| outer.meets(name)), "{outer} and {inner}");
                checked += usize::from(inner.is_pattern());
            } else {
                assert!(inner.is_pattern() || !meet(outer, inner), "{outer} and {inner}");
            }
        }
    }
    assert!(checked > 2000, "only {checked} were covered");
    for (outer, inner, covers) in [
        ("/md/...", "/MD/*/t*", true),
        ("/md/*", "/md/...", false),
        ("/a*c", "/ab*c", true),
        ("/a*b*c", "/a*c", false),
    ] {
        assert_eq!(pattern(outer).covers(&pattern(inner)), covers, "{outer} and {inner}");
    }
}

#[test]
fn wildcards_mean_what_the_manual_says() {
    for (a, b, meet) in [
        ("/stocks/t*", "/STOCKS/talr", true),
        ("/stocks/t*", "stocks/t", true),
        ("/stocks/t*", "/stocks/t/x", false),
        ("/*", "/a/b", false),
        ("/control/...", "/control/a/b", true),
        ("/control/...", "/control", false),
        ("/a/x*", "/a/*y", true),
        ("/a/*", "/b/...", false),
        ("a*a", "a", false),
        ("/a.b", "/a/b", false),
    ] {
        assert_eq!(pattern(a).meets(&pattern(b)), meet, "{a} and {b}");
    }
}

#[test]
fn a_pattern_full_of_stars_does_not_take_for_ever() {
    let (stars, text) = (format!("{}b*", "*a".repeat(120)), "a".repeat(250));
    assert!(!pattern(&stars).meets(&pattern(&text)));
}

#[test]
fn bad_names_are_refused_with_the_reason() {
    let (long, deep) = ("x".repeat(255), ["a"; 33].join("/"));
    for (name, code, words) in [
        ("", Code::Invalid, "empty component"),
        ("/", Code::Invalid, "empty component"),
        ("a//b", Code::Invalid, "empty component"),
        ("a/", Code::Invalid, "empty component"),
        ("a/ /b", Code::Invalid, "empty component"),
        ("a/.../z", Code::Invalid, "whole last component"),
        ("a/b...", Code::Invalid, "whole last component"),
        ("a\tb", Code::Invalid, "control character"),
        (&long, Code::Limit, "255 bytes"),
        (&deep, Code::Limit, "32 components"),
    ] {
        let error = Subject::pattern(name).unwrap_err();
        assert!(error.code() == code && error.message().contains(words), "{name:?}: {error}");
    }
    assert!("a/*".parse::<Subject>().unwrap_err().message().contains("is a pattern"));
}
