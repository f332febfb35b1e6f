//! A module's variables as buffers.

use cuda_graph::ErrorKind::InvalidInput;
use cuda_graph::{Context, Enqueue, Op, Result, Update};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::{assert_refused, capture, without_leaks};

use crate::rig::{Rig, binary, has_nvcc};

fn kernels_and_buffers_see_each_others_writes() -> Result<()> {
    let r = Rig::new()?;
    let (params, total) = (r.global("params"), r.global("total"));
    assert_eq!(r.stream.read(&params)?, [2, 1]);
    (&r.stream).enqueue(Op::upload(&[5, 3], &params))?;
    (&r.stream).enqueue(r.apply_params(0))?;
    (&r.stream).enqueue(r.op("add_to_total", None, Some(9)))?;
    assert_eq!((r.words()[0], r.stream.read(&total)?), (8, vec![9]));
    let whole = r.module.global::<[u32; 2]>("params")?;
    assert_eq!(r.stream.read(&whole)?, [[5, 3]]);
    Ok(())
}

fn a_buffer_keeps_its_module_loaded_and_no_longer() -> Result<()> {
    without_leaks(|| {
        let ctx = Context::new(0)?;
        let mut stream = ctx.stream()?;
        let table = ctx.load_module(kernels::MODULES)?.global::<u32>("table")?;
        let fill = Op::fill(&table.slice(..1)?, 7);
        let exec = capture(&mut stream, |q| q.enqueue(fill))?.instantiate()?;
        ctx.trim_memory()?;
        exec.launch(&stream)?;
        assert_eq!(stream.read(&table)?, [7, 20, 30, 40]);
        drop(table);
        ctx.trim_memory()?;
        exec.launch(&stream)?;
        stream.synchronize()
    })
}

fn a_variable_is_found_by_its_name_in_cpp() -> Result<()> {
    let r = Rig::new()?;
    for (name, value) in [
        ("left::level", 5),
        ("::right::level", 6),
        ("_ZN5right5levelE", 6),
        ("left::inner::depth", 7),
        ("inner::depth", 7),
        ("depth", 7),
    ] {
        assert_eq!(r.stream.read(&r.global(name))?, [value], "{name}");
    }
    (&r.stream).enqueue(Op::fill(&r.global("depth"), 9))?;
    (&r.stream).enqueue(r.op("read_levels", Some(0), Some(7)))?;
    assert_eq!(r.words()[0], 569);
    Ok(())
}

fn a_wrong_name_is_answered_with_the_right_ones() -> Result<()> {
    let r = Rig::new()?;
    for (name, words) in [
        ("parms", "no such variable; did you mean `params`?"),
        ("wrong::depth", "did you mean `left::inner::depth`?"),
        (
            "level",
            "ambiguous; give one of `left::level`, `right::level`",
        ),
        (
            "zzz",
            "it has `left::inner::depth`, `left::level`, `letters`",
        ),
        ("", "it has `left::inner::depth`"),
        ("a\0b", "NUL"),
    ] {
        assert_refused(r.module.global::<u32>(name), InvalidInput, &[words]);
    }
    let none = r.basic.module.global::<u32>("total");
    assert_refused(none, InvalidInput, &["\"total\"", "none at all"]);
    Ok(())
}

fn a_type_of_the_wrong_size_or_alignment_is_refused() -> Result<()> {
    let module = Rig::new()?.module;
    let (large, empty) = (module.global::<u64>("total"), module.global::<()>("total"));
    assert_refused(large, InvalidInput, &["has 4 bytes", "u64, of 8 bytes"]);
    assert_refused(empty, InvalidInput, &["of 0 bytes"]);
    let words = module.global::<u32>("letters");
    assert_refused(words, InvalidInput, &["aligned to 1", "`__align__(4)`"]);
    assert_eq!(module.global::<u8>("letters")?.len(), 8);
    Ok(())
}

fn a_step_may_look_its_variable_up_each_time() -> Result<()> {
    let mut r = Rig::new()?;
    let (module, apply) = (r.module.clone(), r.apply_params(0));
    let step = |q: &mut dyn Enqueue| {
        q.enqueue(Op::fill(&module.global::<u32>("params")?, 3))?;
        q.enqueue(apply.clone()).map(drop)
    };
    let mut exec = capture(&mut r.stream, |q| step(q))?.instantiate()?;
    assert_eq!(exec.refresh(|q| step(q))?, Update::Unchanged);
    exec.launch(&r.stream)?;
    assert_eq!(r.words()[0], 6);
    Ok(())
}

fn a_binary_has_its_variables_too() -> Result<()> {
    for format in ["cubin", "fatbin"] {
        let r = Rig::of(binary(format))?;
        assert_eq!(r.stream.read(&r.global("params"))?, [2, 1]);
        assert_eq!(r.stream.read(&r.global("left::inner::depth"))?, [7]);
        let unknown = r.module.global::<u32>("parms");
        assert_refused(unknown, InvalidInput, &["no such variable"]);
    }
    Ok(())
}

cases![
    kernels_and_buffers_see_each_others_writes,
    a_buffer_keeps_its_module_loaded_and_no_longer,
    a_variable_is_found_by_its_name_in_cpp,
    a_wrong_name_is_answered_with_the_right_ones,
    a_type_of_the_wrong_size_or_alignment_is_refused,
    a_step_may_look_its_variable_up_each_time,
    a_binary_has_its_variables_too: Gpu + When("nvcc", has_nvcc),
];
