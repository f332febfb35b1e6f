//! Listing a module's kernels, and finding one by its name in C++.

use cuda_graph::ErrorKind::InvalidInput;
use cuda_graph::{Dynamic, Enqueue, Result, Update};
use cuda_graph_tests::cases;
use cuda_graph_tests::fixture::assert_refused;

use crate::rig::{Rig, binary, has_nvcc};

const ALL: [&str; 16] = [
    "add_from_table",
    "add_taps",
    "add_to_total",
    "apply_params",
    "count",
    "ns::nested(unsigned int*)",
    "ns::scale<float>(unsigned int*)",
    "ns::scale<unsigned char>(unsigned int*)",
    "ns::tile<32, true>(unsigned int*)",
    "ns::twin(unsigned int*)",
    "overloaded(unsigned int*)",
    "overloaded(unsigned int*, int)",
    "plain(unsigned int*)",
    "read_levels",
    "reverse",
    "twin",
];

fn check_names(r: &Rig) -> Result<()> {
    assert_eq!(r.module.kernel_names()?, ALL);
    for name in ALL {
        r.module.kernel::<Dynamic>(name)?;
    }
    for (name, number) in [
        ("plain", 1),
        ("_Z5plainPj", 1),
        ("overloaded( unsigned int * )", 2),
        ("twin", 4),
        ("::twin", 4),
        ("ns::twin", 5),
        ("nested", 6),
        ("ns::scale<float>", 40),
        ("scale<unsigned char>", 10),
        ("tile", 33),
        ("ns::tile<32,true>", 33),
    ] {
        (&r.stream).enqueue(r.op(name, Some(0), None))?;
        assert_eq!(r.words()[0], number, "{name}");
    }
    Ok(())
}

fn kernels_are_listed_and_found_by_their_names_in_cpp() -> Result<()> {
    check_names(&Rig::new()?)
}

fn so_are_those_of_a_cubin_and_of_a_fatbin() -> Result<()> {
    check_names(&Rig::of(binary("cubin"))?)?;
    check_names(&Rig::of(binary("fatbin"))?)
}

fn a_wrong_name_is_answered_with_the_right_ones() -> Result<()> {
    let r = Rig::new()?;
    let overloads = "one of `overloaded(unsigned int*)`, `overloaded(unsigned int*, int)`";
    for (name, words) in [
        ("overloaded", overloads),
        ("scale", "ambiguous; give one of `ns::scale<float>(unsigned"),
        (
            "aply_params",
            "no such kernel; did you mean `apply_params`?",
        ),
        ("Reverse", "did you mean `reverse`?"),
        ("scale<double>", "did you mean `ns::scale<float>(unsigned"),
        ("other::nested", "did you mean `ns::nested(unsigned int*)`?"),
        ("ested", "no such kernel"),
        ("zzz", "it has `add_from_table`, `add_taps`, "),
        ("", "and 8 more"),
        (">>é<", "no such kernel"),
    ] {
        assert_refused(r.module.kernel::<Dynamic>(name), InvalidInput, &[words]);
    }
    Ok(())
}

fn names_that_are_not_cpp_stay_as_they_are() -> Result<()> {
    let header = ".version 7.0\n.target sm_70\n.address_size 64\n";
    let empty = Rig::of(format!("{header}.global .u32 only;"))?.module;
    assert_eq!(empty.kernel_names()?, [""; 0]);
    assert_refused(empty.kernel::<()>("k"), InvalidInput, &["none at all"]);
    // The last two differ only in what they return.
    let names = ["_Zbad", "f", "_Z1kIiEvv", "_Z1kIiEiv"];
    let entries = names.map(|name| format!(".visible .entry {name}() {{ ret; }}\n"));
    let module = Rig::of(header.to_owned() + &entries.concat())?.module;
    let listed = module.kernel_names()?;
    assert_eq!(listed, ["_Z1kIiEiv", "_Z1kIiEvv", "_Zbad", "f"]);
    assert_refused(module.kernel::<()>("k"), InvalidInput, &["`_Z1kIiEvv`"]);
    Ok(())
}

fn every_name_of_a_kernel_gives_the_same_one() -> Result<()> {
    let r = Rig::new()?;
    let symbol = r.module.kernel::<Dynamic>("nested")?.name().to_owned();
    assert_eq!(symbol, "_ZN2ns6nestedEPj");
    let (graph, _) = r.chain([r.op("nested", Some(0), None)])?;
    let mut exec = graph.instantiate()?;
    for name in ["ns::nested", &symbol] {
        let update = exec.refresh(|q| q.enqueue(r.op(name, Some(0), None)))?;
        assert_eq!(update, Update::Unchanged);
    }
    Ok(())
}

cases![
    kernels_are_listed_and_found_by_their_names_in_cpp,
    so_are_those_of_a_cubin_and_of_a_fatbin: Gpu + When("nvcc", has_nvcc),
    a_wrong_name_is_answered_with_the_right_ones,
    names_that_are_not_cpp_stay_as_they_are,
    every_name_of_a_kernel_gives_the_same_one,
];
