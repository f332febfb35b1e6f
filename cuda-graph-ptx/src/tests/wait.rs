use super::{HEAD, analyse, with_kernel};
use crate::rewrite::wait::{self, MAX_BYTES, Refusal, Trigger, add_waits};

fn verdict(items: &str, body: &str) -> Result<(), Refusal> {
    let analysis = wait::read(&with_kernel(items, body))?;
    let verdict = wait::verdict(&analysis, "k").map(drop);
    assert_eq!(
        add_waits(&analysis, ["k"], Trigger::None).map(drop),
        verdict
    );
    verdict
}

fn edit(text: &str, kernels: &[&str]) -> Result<String, Refusal> {
    add_waits(&wait::read(text)?, kernels.iter().copied(), Trigger::None)
}

#[test]
fn the_trigger_goes_where_it_is_asked_for() {
    let analysis = analyse(&format!("{HEAD}.entry k() {{ret;}} .func f() {{ret;}}"));
    for (trigger, first, second) in [
        (Trigger::None, "wait", "ret"),
        (Trigger::BeforeWait, "launch_dependents", "wait"),
        (Trigger::AfterWait, "wait", "launch_dependents"),
    ] {
        let edited = add_waits(&analysis, ["k"], trigger).unwrap();
        let body = edited.split_once('{').unwrap().1;
        let body = body.replace("griddepcontrol.", "").replace("\n\t", "");
        assert!(body.starts_with(&format!("{first};{second};")), "{body}");
    }
    for name in ["other", "f"] {
        assert_eq!(wait::verdict(&analysis, name), Err(Refusal::NoSuchKernel));
    }
}

#[test]
fn the_trigger_stays_outside_the_loop() {
    let analysis = analyse(&with_kernel("", "ld.global.nc.u32 %r, [%a];"));
    for (trigger, expected) in [
        (Trigger::BeforeWait, "{griddepcontrol.launch_dependents;{"),
        (Trigger::AfterWait, "}griddepcontrol.launch_dependents;ld"),
    ] {
        let edited = add_waits(&analysis, ["k"], trigger).unwrap();
        let edited = edited.replace(['\n', '\t'], "");
        assert!(edited.contains(expected), "{edited}");
        assert_eq!(edited.matches("launch_dependents").count(), 1);
    }
}

#[test]
fn version_and_target_are_only_raised() {
    let edit = |text| edit(&format!("{text} .entry k() {{}}"), &["k"]);
    let raised = edit(".version 7.5 .target sm_75, debug").unwrap();
    assert!(raised.starts_with(".version 7.8\n.target sm_90, debug\n"));
    for text in [
        ".version 8.0\n.target sm_90a\n",
        ".version 10.0\n.target sm_100f\n",
    ] {
        assert!(edit(text).unwrap().starts_with(text), "{text}");
    }
    assert_eq!(edit(".version 8.0 .target sm_61"), Err(Refusal::OldTarget));
}

#[test]
fn a_module_past_the_size_limit_is_left_alone() {
    let padded = |size: usize| edit(&(HEAD.to_owned() + &" ".repeat(size - HEAD.len())), &[]);
    assert_eq!(padded(MAX_BYTES).unwrap(), HEAD);
    let refusal = padded(MAX_BYTES + 1).unwrap_err();
    assert_eq!(refusal.to_string(), "its PTX is over 64 MiB");
}

#[test]
fn only_the_compilers_own_variables_may_be_copied() {
    let uses = |name: &str, rest: &str| {
        verdict(
            &format!(".global .b8 {name}{rest};"),
            &format!("mov.u64 %a, {name};"),
        )
    };
    for name in [
        "$str",
        "$str$12",
        "_$_str_$_1",
        "__unnamed_3",
        "__cudart_i2opi_f",
    ] {
        assert_eq!(uses(name, "[2] = {1, 2}"), Ok(()), "{name}");
        assert_eq!(uses(name, " = generic(state)"), Err(Refusal::UserGlobals));
    }
    for name in ["state", "$strength", "%state", "first, second"] {
        assert_eq!(uses(name, "[2] = {1, 2}"), Err(Refusal::UserGlobals));
    }
    assert_eq!(uses("state", "<4>"), Err(Refusal::NotUnderstood));
}

#[test]
fn a_kernel_with_fixed_clusters_is_refused() {
    let text = format!("{HEAD}.entry k() .explicitcluster .reqnctapercluster 2, 1, 1 {{ ret; }}");
    assert_eq!(edit(&text, &["k"]), Err(Refusal::Cluster));
}

#[test]
fn text_that_could_be_read_two_ways_is_refused() {
    for items in [
        "#define ld tex",
        "/* never closed",
        "// a comment\r.global .u32 hidden;",
        "// \0",
        ".file 1 \"a\\\" // \"",
        ".target sm_75",
        ".entry k() { ret; }",
        ".entry other() .novel 1 { ret; }",
        ".func f() { mov.b64 {%a, %b; }",
        ".novel x;",
    ] {
        assert_eq!(verdict(items, ""), Err(Refusal::NotUnderstood), "{items}");
    }
}

#[test]
fn a_register_named_like_a_kernel_is_not_its_address() {
    let body = "{ .reg .b16 h, r; mov.b16 h, %rs1; ex2.approx.f16 r, h; }";
    assert_eq!(verdict(".entry h() { ret; }", body), Ok(()));
    let outside = format!("{body} mov.u64 %a, h;");
    assert_eq!(
        verdict(".entry h() { ret; }", &outside),
        Err(Refusal::UnknownCall)
    );
}

#[test]
fn a_kernel_that_hides_the_loops_register_is_refused() {
    let load = "ld.global.nc.u32 %r, [%a];";
    assert_eq!(
        verdict(".shared .u32 %dynamic_smem_size;", load),
        Err(Refusal::NotUnderstood)
    );
    assert_eq!(verdict(".shared .u32 %dynamic_smem_size;", ""), Ok(()));
    let text = format!("{HEAD}.entry k(.param .u64 %dynamic_smem_size) {{ {load} }}");
    assert_eq!(edit(&text, &["k"]), Err(Refusal::NotUnderstood));
}

#[test]
fn a_call_to_an_alias_is_refused() {
    let items = ".func f() { ret; } .func g(); .alias g, f;";
    assert_eq!(verdict(items, "call g;"), Err(Refusal::UnknownCall));
}

#[test]
fn the_copy_holds_only_what_its_kernels_need_and_loops_only_for_nc_loads() {
    let text = include_str!("texts/library.ptx");
    let expected = include_str!("texts/library.waiting.ptx");
    assert_eq!(edit(text, &["plain", "cached"]).unwrap(), expected);
    assert_eq!(
        edit(text, &["cached", "plain", "cached"]).unwrap(),
        expected
    );
    assert_eq!(
        edit(text, &["plain", "stateful"]),
        Err(Refusal::UserGlobals)
    );
}

#[test]
fn a_debug_module_stays_one_and_keeps_its_lines_but_no_other_dwarf() {
    let text = r#".version 8.0 .target sm_90, debug
        .entry gone() { .file 1 "a.cu" $L__begin: ret; }
        .entry k() { .loc 1 2 3 ret; }
        .section .debug_info { .b64 $L__begin } .section .debug_loc { .b8 0 }"#;
    let expected = ".version 8.0\n.target sm_90, debug\n.file 1 \"a.cu\"\n\n\
        .entry k()\n{\n\t.loc 1 2 3\n\tgriddepcontrol.wait;\n\tret;\n}\n\
        .section .debug_abbrev\n{\n}\n.section .debug_info\n{\n}\n";
    assert_eq!(edit(text, &["k"]).unwrap(), expected);
}

#[test]
fn an_inlined_name_found_by_offset_keeps_every_string() {
    let strings = ".section .debug_str\n{\na:\n\t.b8 97,0\nb:\n\t.b8 98,0\n}\n";
    for name in ["a+2", ".debug_str+2", ".debug_str"] {
        let location = format!(".loc 1 2 3, function_name {name}, inlined_at 1 1 1");
        let edited = edit(&with_kernel(strings, &location), &["k"]).unwrap();
        assert!(edited.ends_with(strings), "{edited}");
    }
}
