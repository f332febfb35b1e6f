//! Work grows linearly with the text, and the stack does not grow with it at all.

use std::thread;

use super::accesses::module;
use super::{STEPS, analyse, with_kernel};
use crate::analysis::Source;
use crate::rewrite::Refusal;
use crate::rewrite::edit::{Edit, Fixed, Wait, edit};
use crate::rewrite::merge::{Member, in_one_block, side_by_side};
use crate::rewrite::wait::{Trigger, add_waits, verdict};
use crate::{parse, verify};

fn numbered(count: usize, piece: fn(usize) -> String) -> String {
    (0..count).map(piece).collect()
}

/// Modules that are long or deep in each of the ways that there are.
fn shapes(size: usize) -> Vec<String> {
    let nested = |open: &str, inner: &str, close: &str| {
        format!("{}{inner}{}", open.repeat(size), close.repeat(size))
    };
    let kernels = numbered(size, |n| {
        format!(".global .u32 v{n}; .entry k{n}() {{ ld.u32 %r, [v{n}]; }}")
    });
    let chain = numbered(size, |n| format!(".func f{n}() {{ call f{}; }}", n + 1));
    let links = numbered(size, |n| format!(".global .u64 v{n} = v{};", n + 1));
    vec![
        with_kernel(&kernels, ""),
        with_kernel(&format!("{chain} .func f{size}() {{}}"), "call f0;"),
        with_kernel(&links, "mov.u64 %a, v0;"),
        with_kernel("", &nested("{ .reg .b32 r<2>; mov.b32 r1, r7;", "", "}")),
        with_kernel("", &format!("mov.b32 %r, {};", nested("{[(", "1", ")]}"))),
        with_kernel("", &format!("mov.b32 %r, {}1;", "-!".repeat(size))),
        with_kernel("", &format!("mov.b32 {} 1 << 2;", "%r, ".repeat(size))),
        with_kernel("", &".reg .b32 a, b = 1 + 1, 7; /* */".repeat(size)),
        with_kernel(&format!(".global .u8 v = {};", nested("{", "1", "}")), ""),
        with_kernel(&format!(".global .u8 v = {};", nested("(", "1", ")")), ""),
        with_kernel(
            &format!(".global .u8 v[] = {{{}1}};", "1+1,".repeat(size)),
            "",
        ),
        with_kernel(
            &format!(".section .debug_str {{{}}}", "a: .b8 1 ".repeat(size)),
            "",
        ),
    ]
}

/// The steps and the bytes of output that it takes to do everything, for every kernel.
fn work(text: &str) -> usize {
    STEPS.set(0);
    let analysis = analyse(text);
    let mut output = analysis.module().clone().to_string().len();
    assert_eq!(verify(analysis.module()), Ok(()));
    let entries = analysis.entries();
    for entry in &entries {
        output += analysis.variables(&entry.name).unwrap().len();
        output += analysis.accesses(&entry.name).unwrap().sources.len();
    }
    let names = entries.iter().map(|entry| &*entry.name);
    let accepted = names.filter(|name| verdict(&analysis, name).is_ok());
    output += add_waits(&analysis, accepted, Trigger::None).unwrap().len();
    STEPS.get() + output
}

#[test]
fn eight_times_the_text_takes_about_eight_times_the_work() {
    for (index, (small, large)) in shapes(250).iter().zip(shapes(2000)).enumerate() {
        let (small, large) = (work(small), work(&large));
        assert!(large < 9 * small, "shape {index}: {small} to {large}");
    }
}

#[test]
fn deep_nesting_fits_a_small_stack() {
    let small_stack = thread::Builder::new().stack_size(128 << 10);
    let run = small_stack.spawn(|| {
        for text in shapes(5000) {
            assert!(work(&text) >= text.len());
            assert!(parse(&text[..text.len() - 3]).is_err());
        }
    });
    run.unwrap().join().unwrap();
}

/// The steps and the bytes of output that it takes to rewrite the kernel `k` in every way.
fn rewriting(text: &str) -> Result<usize, Refusal> {
    let analysis = &analyse(text);
    let (grid, block) = ([2, 1, 1], [64, 1, 1]);
    let values = vec![(2, 3_u64.to_le_bytes().into())];
    let options = Edit {
        wait: Wait::Late {
            steady: vec![Source::Parameter {
                index: 1,
                offset: 0,
            }],
        },
        fixed: Some(Fixed {
            grid,
            block,
            values,
            ..Fixed::default()
        }),
        ..Edit::default()
    };
    let member = Member {
        analysis,
        kernel: "k",
        grid,
        block,
        dynamic_shared: 0,
        changed: Vec::new(),
    };
    STEPS.set(0);
    let output = edit(analysis, "k", &options)?.text.len()
        + side_by_side(std::slice::from_ref(&member), true, Trigger::None)?
            .text
            .len()
        + in_one_block(&[vec![vec![member]]], true, Trigger::None)?
            .text
            .len();
    Ok(STEPS.get() + output)
}

#[test]
fn rewriting_grows_with_the_kernel() {
    let pieces: [fn(usize) -> String; 3] = [
        |_| "ld.u32 r0, [b]; add.s64 g, g, 4; st.u32 [g], r0;".into(),
        |n| format!("ld.u32 r0, [b]; setp.eq.u32 p, r0, {n}; @p bra on{n}; st.u32 [g], r0; on{n}:"),
        |n| {
            format!(
                "mov.u64 x, n; on{n}: st.u64 [g], x; sub.u64 x, x, 1; setp.ne.u64 p, x, 0; @p bra on{n};"
            )
        },
    ];
    for (index, piece) in pieces.into_iter().enumerate() {
        let [small, large] =
            [50, 400].map(|size| rewriting(&module("", &numbered(size, piece))).unwrap());
        assert!(large < 9 * small, "shape {index}: {small} to {large}");
    }
}

#[test]
fn calls_that_multiply_are_refused() {
    let items = numbered(12, |n| {
        format!(
            ".func f{}() {{ {} }}",
            n + 1,
            format!("call f{n};").repeat(9)
        )
    });
    let text = module(&format!(".func f0() {{}} {items}"), "call f12;");
    assert_eq!(rewriting(&text), Err(Refusal::TooComplex));
}
