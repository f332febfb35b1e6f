//! Generated kernels use the variables of the user's module, and have no copies of them.

use std::ffi::CStr;
use std::ptr;

use cuda_graph::{Arg, Dynamic, Launch, Module, OptimizeOptions, Out, Result, sys};
use cuda_graph_tests::{cases, raw};

use crate::bench::{Bench, in_one_block, merged, side_by_side, specialized, waiting_late};
use crate::counting::usage;

/// Sets the variable's first word, as a user's host code would.
fn write(b: &Bench, module: &Module, name: &CStr, value: u32) -> Result<()> {
    let (mut address, size) = (0, ptr::null_mut());
    // SAFETY: the module is loaded, and each of its variables has at least one word.
    b.ctx.with_current(|| unsafe {
        raw::check(sys::cuModuleGetGlobal_v2(
            &mut address,
            size,
            module.as_raw(),
            name.as_ptr(),
        ));
        raw::check(sys::cuMemsetD32Async(address, value, 1, b.stream.as_raw()));
    })
}

fn every_kind_of_copy_sees_what_the_host_writes() -> Result<()> {
    let b = Bench::new()?;
    let ops = [(0, 1), (1, 2), (0, 3)].map(|(from, to)| b.op("variables", from, to));
    // The ops that are merged, those that are specialized, and the programmatic edges.
    let plans = [
        (OptimizeOptions::new().lanes(1), [0, 0, 2]),
        (in_one_block(), [3, 0, 0]),
        (side_by_side(), [2, 0, 1]),
        (specialized().lanes(1), [0, 3, 2]),
        (waiting_late(), [0, 0, 2]),
    ];
    for (value, (options, counts)) in (20..).zip(plans) {
        let (exec, _) = b.exec(&ops, options)?;
        let it = exec.report().unwrap();
        let found = [
            it.merged_ops(),
            it.specialized_ops(),
            it.programmatic_edges(),
        ];
        assert_eq!(found, counts, "{options}");
        write(&b, &b.awkward, c"awkward_offset", value)?;
        write(&b, &b.awkward, c"awkward_factors", 0)?;
        b.check(&exec, &ops)?;
        assert_eq!(b.stream.read(&b.x[2])?[0], value, "{options}");
        write(&b, &b.awkward, c"awkward_factors", 3)?;
    }
    Ok(())
}

fn merged_kernels_write_the_variables_of_their_own_modules() -> Result<()> {
    let b = Bench::new()?;
    let (out, mut ops, mut modules) = (b.ctx.buffer_zeroed::<u32>(4)?, Vec::new(), Vec::new());
    for (first, start) in [(0, 10), (2, 20)] {
        let module = b.ctx.load_module(kernels::GLOBALS)?;
        write(&b, &module, c"counter", start)?;
        let count = module.kernel::<(Out<u32>,)>("count_up")?;
        for at in [first, first + 1] {
            // SAFETY: the kernel touches its module's counter, and one element.
            ops.push(unsafe { count.call(Launch::new(1, 1), (&out.slice(at..=at)?,)) });
        }
        modules.push(module);
    }
    let exec = b
        .graph(&ops)?
        .0
        .optimize_with(in_one_block())?
        .instantiate()?;
    assert_eq!(merged(exec.report()), [4, 1]);
    exec.launch(&b.stream)?;
    assert_eq!(b.stream.read(&out)?, [11, 12, 21, 22]);
    write(&b, &modules[1], c"counter", 50)?;
    exec.launch(&b.stream)?;
    assert_eq!(b.stream.read(&out)?, [13, 14, 51, 52]);
    Ok(())
}

fn a_launch_after_set_allocates_nothing_however_many_variables_a_copy_takes() -> Result<()> {
    let b = Bench::new()?;
    let each = |line: &dyn Fn(u32) -> String| String::from_iter((0..40).map(line));
    let variables = each(&|it| format!(".global .u32 v{it} = {it};\n"));
    let sum = each(&|it| format!("ld.global.u32 %v, [v{it}];\nadd.u32 %n, %n, %v;\n"));
    let text = crate::bench::ptx("", &(sum + crate::bench::ADD));
    let text = text.replace(".visible", &(variables + ".visible"));
    let kernel = b.ctx.load_module(text)?.kernel::<Dynamic>("k")?;
    // SAFETY: the kernel updates one word.
    let add = |by: u32| unsafe {
        kernel.call(Launch::new(1, 1), vec![Arg::write(&b.x[0]), Arg::value(by)])
    };
    let (mut exec, ids) = b.exec(&[add(1), add(2)], OptimizeOptions::new())?;
    assert_eq!(exec.report().unwrap().programmatic_edges(), 1);
    exec.set(ids[1], add(3))?;
    let before = usage().allocations;
    exec.launch(&b.stream)?;
    assert_eq!(usage().allocations, before);
    b.check(&exec, &[add(1), add(3)])
}

cases![
    every_kind_of_copy_sees_what_the_host_writes: Capability(9, 0),
    merged_kernels_write_the_variables_of_their_own_modules,
    a_launch_after_set_allocates_nothing_however_many_variables_a_copy_takes: Capability(9, 0),
];
