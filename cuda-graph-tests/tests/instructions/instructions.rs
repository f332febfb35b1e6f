//! Every form of every instruction that the interpreter runs gives the GPU's results.

use std::collections::HashMap;

use cuda_graph_tests::raw::{self, Context, param};
use cuda_graph_tests::{Need, Needs, cases};

use crate::form::{Form, HEADER, THREADS};
use crate::table::{self, Outcome};
use crate::{pattern, values};

const EXACT_ROWS: usize = 2048;
/// Fewer, since the table holds each of these results.
const APPROXIMATE_ROWS: usize = 256;

fn check(family: &str, forms: &str, answers: &str) {
    let forms = pattern::cases_of(forms).map(|(text, bound)| (Form::parse(&text), bound));
    let forms = Vec::from_iter(forms);
    let mut ptx = String::from(HEADER);
    for (index, (form, _)) in forms.iter().enumerate() {
        ptx += &form.kernel(&format!("form{index}"));
    }
    table::dump(&format!("{family}.ptx"), || ptx.clone());

    let ctx = Context::new(0);
    let (module, stream) = (ctx.load_module(&ptx), ctx.stream());
    let (scratch, mut known) = (ctx.zeroed(16 * EXACT_ROWS), HashMap::new());
    let outcomes = forms.into_iter().enumerate().map(|(index, (form, bound))| {
        let rows = bound.map_or(EXACT_ROWS, |_| APPROXIMATE_ROWS);
        let (operands, memory) = known.entry((form.operands, rows)).or_insert_with(|| {
            let operands = values::operands(form.operands, rows);
            let memory = ctx.memory_from(&operands);
            (operands, memory)
        });
        let (function, results) = (
            module.function(&format!("form{index}")),
            ctx.zeroed(32 * rows),
        );
        let addresses = [&*memory, &results, &scratch].map(raw::Memory::address);
        let (blocks, params) = (rows as u32 / THREADS, addresses.each_ref().map(param));
        // SAFETY: each buffer has a row for every thread, and outlives the wait.
        let status = unsafe { raw::launch(function, blocks, THREADS, stream.handle(), &params) };
        assert_eq!(status.0, 0, "{}: {}", form.name, raw::error_name(status));
        stream.synchronize();

        let (all, used) = (
            results.read::<[u64; 4]>(),
            form.results.map(|it| it.is_some()),
        );
        let mut results = Vec::with_capacity(rows);
        for column in (0..4).filter(|&column| used[column]) {
            results.extend(all.iter().map(|row| row[column]));
        }
        Outcome {
            name: form.name,
            operands: operands.clone(),
            kept: results.len(),
            results,
            bound: bound.zip(form.results[0]),
        }
    });
    table::compare(family, outcomes, answers);
}

fn needs() -> Needs {
    // A GPU's driver compiles hundreds of kernels for each test.
    Need::Capability(9, 0) + Need::Timeout(300)
}

fn integer_arithmetic_matches_the_gpu() {
    check(
        "integer",
        include_str!("forms/integer.txt"),
        include_str!("answers/integer.txt"),
    );
}

fn logic_and_moves_match_the_gpu() {
    check(
        "logic",
        include_str!("forms/logic.txt"),
        include_str!("answers/logic.txt"),
    );
}

fn float_arithmetic_matches_the_gpu() {
    check(
        "float",
        include_str!("forms/float.txt"),
        include_str!("answers/float.txt"),
    );
}

fn half_arithmetic_matches_the_gpu() {
    check(
        "half",
        include_str!("forms/half.txt"),
        include_str!("answers/half.txt"),
    );
}

fn conversions_match_the_gpu() {
    check(
        "convert",
        include_str!("forms/convert.txt"),
        include_str!("answers/convert.txt"),
    );
}

fn comparisons_match_the_gpu() {
    check(
        "compare",
        include_str!("forms/compare.txt"),
        include_str!("answers/compare.txt"),
    );
}

fn atomics_and_copies_match_the_gpu() {
    check(
        "memory",
        include_str!("forms/memory.txt"),
        include_str!("answers/memory.txt"),
    );
}

fn warp_and_block_exchanges_match_the_gpu() {
    check(
        "warp",
        include_str!("forms/warp.txt"),
        include_str!("answers/warp.txt"),
    );
}

cases![
    integer_arithmetic_matches_the_gpu: needs(),
    logic_and_moves_match_the_gpu: needs(),
    float_arithmetic_matches_the_gpu: needs(),
    half_arithmetic_matches_the_gpu: needs(),
    conversions_match_the_gpu: needs(),
    comparisons_match_the_gpu: needs(),
    atomics_and_copies_match_the_gpu: needs(),
    warp_and_block_exchanges_match_the_gpu: needs(),
];
