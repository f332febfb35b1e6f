use super::{HEAD, analyse, with_kernel};

const VARIABLES: &str = ".global .u64 a; .global .u64 r3; .const .u64 c; .global .b8 $str[1];
    .shared .u64 s; .extern .func malloc(); .extern .func linked();";

/// The variables that `k` reaches, with a `!` after each that it may write.
fn reached(items: &str, body: &str) -> String {
    let analysis = analyse(&with_kernel(&format!("{VARIABLES} {items}"), body));
    let uses = analysis.variables("k").unwrap().into_iter();
    let names = uses.map(|it| format!("{}{}", it.name, if it.may_write { "!" } else { "" }));
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn only_a_plain_load_leaves_a_global_unwritten() {
    for (body, expected) in [
        (
            "ld.global.u64 %a, [a+8]; ld.global.nc.u64 %a, [r3];",
            "a r3",
        ),
        ("ld.global.u64 %a, [a]; st.global.u64 [a], %a;", "a!"),
        ("ld.volatile.global.u64 %a, [a];", "a!"),
        ("ld.acquire.gpu.global.u64 %a, [a];", "a!"),
        ("atom.global.add.u64 %a, [a], 1;", "a!"),
        ("mov.u64 %a, a; cvta.const.u64 %a, c;", "a! c"),
        ("mov.u64 %a, $str; st.shared.u64 [s], %a;", ""),
    ] {
        assert_eq!(reached("", body), expected, "{body}");
    }
}

#[test]
fn a_declaration_hides_a_module_name_from_there_to_the_end_of_its_scope() {
    for (body, expected) in [
        (".reg .b64 a; { mov.u64 a, 1; }", ""),
        (".local .u64 a; st.local.u64 [a], 1;", ""),
        (".shared .u64 a; st.shared.u64 [a], 1;", ""),
        ("{ .reg .b64 a; } mov.u64 %a, a;", "a!"),
        (".reg .b64 a; { .reg .b64 a; } mov.u64 %a, a;", ""),
        ("mov.u64 %a, a; .reg .b64 a;", "a!"),
        ("a: bra a;", ""),
        ("mov.u64 %a, a; a:", "a!"),
        (".reg .b64 r<4>; mov.u64 %a, r3;", ""),
        (".reg .b64 r<3>; mov.u64 %a, r3;", "r3!"),
        (".reg .b64 a<4>; mov.u64 %a, a;", "a!"),
        (".reg .b64 r<4>; { .reg .b64 r<2>; mov.u64 %a, r3; }", ""),
        (".reg .b64 r<2>; { .reg .b64 r<4>; } mov.u64 %a, r3;", "r3!"),
    ] {
        assert_eq!(reached("", body), expected, "{body}");
    }
    assert_eq!(reached(".global .u64 p;", "ld.param.u64 %a, [p];"), "");
    let callee = ".func f() { mov.u64 %a, a; }";
    assert_eq!(reached(callee, ".reg .b64 a; call f;"), "a!");
}

#[test]
fn callees_are_followed_through_cycles_and_other_kernels_are_not() {
    let items = ".func g(); .func f() { call g; ld.u64 %a, [a]; }
        .func g() { call f; st.u64 [r3], 1; } .entry other() { st.u64 [a], 1; }";
    assert_eq!(reached(items, "call f;"), "a r3!");

    let analysis = analyse(&with_kernel(items, "call f;"));
    let functions = analysis.functions("k").unwrap();
    let names: Vec<_> = functions.iter().map(|it| &*it.name).collect();
    assert_eq!(names, ["k", "f", "g"]);
    assert_eq!(analysis.variables("f"), None);
}

#[test]
fn initializers_lead_to_other_variables_and_functions() {
    let items = ".func f() { ld.u64 %a, [r3]; }
        .const .u64 table[2] = {generic(a)+8, f}; .global .u8 low = 0xff(table);";
    assert_eq!(reached(items, "ld.u64 %a, [table];"), "a! r3 table");
    assert_eq!(reached(items, "ld.u8 %a, [low];"), "a! r3 table low");
    assert_eq!(reached("", ".global .u64 inner = a;"), "a! inner");
}

#[test]
fn unknown_code_reaches_every_variable() {
    let items = ".func f() { .global .u64 inner; }";
    for body in [
        "novel;",
        "add.u32 %r, %r, 1 << 2;",
        "call %a, (), shape;",
        ".reg .b64 f; call f;",
        "call linked;",
    ] {
        assert_eq!(reached(items, body), "a! r3! c inner!", "{body}");
    }
    assert_eq!(reached(items, "call malloc; call vprintf;"), "");
}

#[test]
fn variables_inside_functions_count_and_are_told_apart() {
    let callee = ".func f() { .global .u64 a; st.u64 [a], 1; }";
    let body = "ld.u64 %a, [a]; call f; .global .u64 a; ld.u64 %a, [a];";
    assert_eq!(reached(callee, body), "a a! a");
}

#[test]
fn parameters_are_laid_out_by_their_own_alignment() {
    let entry = ".visible .entry k(.param .u8 a, .param .align 16 .b8 b[24], .param .f32 c,
        .param .u64 .ptr .global .align 128 d) .maxntid 64, 2 .reqnctapercluster 4 { ret; }";
    let entry = &analyse(&format!("{HEAD}{entry}")).entries()[0];
    let layout = entry.parameters.iter().map(|it| (it.offset, it.size));
    assert_eq!(Vec::from_iter(layout), [(0, 1), (16, 24), (40, 4), (48, 8)]);
    assert_eq!(
        [
            entry.max_block,
            entry.required_block,
            entry.required_cluster
        ],
        [Some([64, 2, 1]), None, Some([4, 1, 1])]
    );
}

#[test]
fn static_shared_memory_is_that_which_the_kernel_reaches() {
    let items = ".shared .f32 used[8]; .shared .f32 unused[8]; .extern .shared .b8 dynamic[];
        .func f() { .shared .v2 .f64 inner; }";
    let body = ".shared .u8 own; mov.u32 %r, used; mov.u32 %r, dynamic; call f;";
    let entries = analyse(&with_kernel(items, body)).entries();
    assert_eq!(entries[0].shared_bytes, 64);
}

#[test]
fn only_a_wait_in_the_entrys_own_code_counts() {
    let items = ".func f() { griddepcontrol.wait; }
        .entry a() { /* griddepcontrol.wait; */ griddepcontrol.launch_dependents; call f; }";
    let entries = analyse(&with_kernel(items, "top: griddepcontrol.wait;")).entries();
    let waits: Vec<_> = entries.iter().map(|it| (&*it.name, it.waits)).collect();
    assert_eq!(waits, [("a", false), ("k", true)]);
}

#[test]
fn a_kernel_rereads_if_a_later_pass_loops_over_the_same_pointer() {
    let start = "ld.param.u64 %a, [p]; cvta.to.global.u64 %b, %a; add.s64 %x, %i, %b; ld.param.u64 %y, [p+8];";
    let pass =
        |label, pointer| format!("{label}: ld.global.f32 %f, [{pointer}+4]; @%p bra {label};");
    let [first, second, third] = ["A", "B", "C"].map(|label| pass(label, "%x"));
    for (body, expected) in [
        (format!("{first} bar.sync 0; {second}"), true),
        (
            format!("st.global.f32 [%b], %f; shfl.sync.bfly.b32 %r, %r, 1, 31, -1; {first}"),
            true,
        ),
        (format!("{first} {second} {third}"), true),
        // One unrolled loop, a pass over another array, and one more load.
        (format!("{first} {second}"), false),
        (format!("{first} bar.sync 0; {}", pass("B", "%y")), false),
        (
            format!("{first} bar.sync 0; ld.global.f32 %f, [%x];"),
            false,
        ),
    ] {
        let analysis = analyse(&with_kernel("", &format!("{start} {body}")));
        let verdict = crate::rewrite::wait::verdict(&analysis, "k").unwrap();
        assert_eq!(verdict.rereads, expected, "{body}");
    }
}
