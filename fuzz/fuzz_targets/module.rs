//! Feeds any bytes to the image checks, and to the PTX parser, printer, analyses and rewrites. From
//! the repository's root:
//!
//! ```sh
//! mkdir -p fuzz/corpus/module
//! cargo fuzz run --sanitizer none module fuzz/corpus/module fuzz/seeds -- -max_total_time=60
//! ```
//!
//! None holds unsafe code, so no sanitizer is needed, and stable Rust will do. Put a cubin and a
//! fatbin in the corpus to start deeper in those formats.

#![no_main]

use cuda_graph_ptx::analysis::{Analysis, Entry};
use cuda_graph_ptx::image::{self, Image};
use cuda_graph_ptx::ir::{Function, StatementKind};
use cuda_graph_ptx::rewrite::edit::{self, Edit, Fixed, Wait};
use cuda_graph_ptx::rewrite::merge::{self, Form, Member};
use cuda_graph_ptx::rewrite::wait::{self, Trigger, add_waits, verdict};
use cuda_graph_ptx::{parse, verify};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(Image::Ptx { text, version }) = image::inspect(bytes) {
        assert!(text.is_ascii() && !text.contains(['\0', '\r']));
        let again = image::inspect(text.as_bytes());
        assert_eq!(
            again,
            Ok(Image::Ptx {
                text: text.clone(),
                version
            })
        );
    }
    _ = image::embedded_ptx(bytes, (9, 0)).map(|it| it.unpack());
    let Ok(Ok(module)) = str::from_utf8(bytes).map(parse) else {
        return;
    };
    let printed = module.to_string();
    let again = parse(&printed).expect("the parser reads the printer's output");
    assert_eq!(again.to_string(), printed);
    assert_eq!(verify(&again).is_ok(), verify(&module).is_ok());

    if let Ok(analysis) = Analysis::new(module) {
        let trigger = [Trigger::None, Trigger::BeforeWait, Trigger::AfterWait][bytes.len() % 3];
        check_rewrite(&analysis, trigger);
        for entry in analysis.entries().iter().take(4) {
            check_edits(&analysis, entry, bytes.len() as u8);
            check_merges(&analysis, &entry.name, bytes.len() as u32);
        }
    }
});

fn check_rewrite(original: &Analysis, trigger: Trigger) {
    let mut accepted = original.entries();
    accepted.retain(|entry| {
        let variables = original.variables(&entry.name).expect("it is a kernel");
        let is_accepted = verdict(original, &entry.name).is_ok();
        assert!(variables.is_empty() || !is_accepted);
        is_accepted
    });
    let names = accepted.iter().map(|entry| &*entry.name);
    let text = add_waits(original, names.clone(), trigger).expect("each was accepted");
    assert_eq!(
        add_waits(original, names.rev(), trigger).as_ref(),
        Ok(&text)
    );

    // The copy holds just those kernels. Each now waits, and is otherwise launched as before.
    let copy = wait::read(&text).expect("the parser reads the rewrite's output");
    assert!(verify(copy.module()).is_ok() || verify(original.module()).is_err());
    let entries = copy.entries();
    assert_eq!(entries.len(), accepted.len());
    for (mut before, after) in accepted.into_iter().zip(entries) {
        assert_eq!(
            verdict(&copy, &before.name),
            verdict(original, &before.name)
        );
        check_preamble(copy.functions(&before.name).expect("it is a kernel")[0]);
        (before.line, before.waits) = (after.line, true);
        assert_eq!(before, after);
    }
}

/// Nothing above the wait touches memory, leaves the straight line, or computes with floats.
fn check_preamble(kernel: &Function) {
    for statement in kernel.statements() {
        let StatementKind::Instruction(it) = &statement.kind else {
            continue;
        };
        match it.opcode {
            "griddepcontrol" if it.has("wait") => return,
            "griddepcontrol" | "cvta" => {}
            "ld" => assert!(it.has("param") || it.has("param::entry")),
            "mov" | "add" | "sub" | "mul" | "mad" | "shl" | "shr" | "and" | "or" | "setp"
            | "cvt" => assert!(!it.modifiers.iter().any(|it| it.contains(['f', 'c']))),
            opcode => panic!("`{opcode}` is above the wait"),
        }
    }
    panic!("the kernel does not wait");
}

/// Every edit gives text that parses, the same each time, and keeps the kernel's parameters.
fn check_edits(original: &Analysis, entry: &Entry, dice: u8) {
    let accesses = original.accesses(&entry.name).expect("it is a kernel");
    let inputs = accesses.sources.iter().filter(|it| !it.writes);
    let steady: Vec<_> = inputs.map(|it| it.source).collect();
    let value = vec![dice % 5, 0, 0, 0, 0, 0, 0, 0];
    let fixed = Fixed {
        grid: [1 + u32::from(dice % 2), 1, 1],
        block: [32, 1, 1],
        dynamic_shared: 0,
        values: (0..8).map(|index| (index, value.clone())).collect(),
        tables: Vec::from_iter(steady.last().map(|&it| (it, value.repeat(4)))),
    };
    for (wait, fixed) in [(Wait::Late { steady }, None), (Wait::Top, Some(fixed))] {
        let options = Edit {
            wait,
            fixed,
            any_rounding: dice % 3 == 0,
            ..Edit::default()
        };
        let edited = edit::edit(original, &entry.name, &options);
        assert_eq!(edited, edit::edit(original, &entry.name, &options));
        let Ok(edited) = edited else { continue };
        let copy = wait::read(&edited.text).expect("the parser reads an edit");
        let parameters = &copy.entries()[0].parameters;
        assert_eq!(
            parameters.len(),
            entry.parameters.len() + edited.variables.len()
        );
        assert!(parameters.starts_with(&entry.parameters));
    }
}

/// A launch that passes the check can be merged, into a kernel that takes just its bytes.
fn check_merges(analysis: &Analysis, kernel: &str, dice: u32) {
    let (grid, block) = ([1 + dice % 40, 2, 1], [8 + dice % 4 * 8, 1 + dice % 3, 1]);
    let member = Member {
        analysis,
        kernel,
        grid,
        block,
        dynamic_shared: dice % 7,
        changed: Vec::new(),
    };
    let alone = vec![member.clone()];
    for (form, merged) in [
        (
            Form::SideBySide,
            merge::side_by_side(&alone, true, Trigger::None),
        ),
        (
            Form::InOneBlock,
            merge::in_one_block(&[vec![alone]], false, Trigger::None),
        ),
    ] {
        let Ok(cost) = merge::check(&member, form) else {
            assert!(merged.is_err());
            continue;
        };
        if cost.parameter_bytes < 32_000 {
            let merged = merged.expect("it passed the check");
            assert!(merged.parameters.len() <= cost.parameter_bytes + 32);
            let copy = wait::read(&merged.text).expect("the parser reads a merged kernel");
            assert_eq!(
                copy.entries()[0].parameter_bytes(),
                merged.parameters.len() as u64
            );
        }
    }
}
