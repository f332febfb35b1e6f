//! Work grows linearly with the text, and the stack does not grow with it at all.

use std::thread;

use super::{STEPS, analyse, with_kernel};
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
