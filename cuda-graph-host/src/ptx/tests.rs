use super::*;

const HEADER: &str = ".version 8.0\n.target sm_75\n.address_size 64\n";

fn load(text: &str) -> Result<Source, Refusal> {
    parse(
        text.as_bytes(),
        &Settings {
            version: 12_080,
            capability: 90,
            ..Settings::default()
        },
    )
}

#[test]
fn parameters_are_laid_out_by_their_own_alignment() {
    let entry = ".visible .entry k(.param .u8 a, .param .align 16 .b8 b[24], .param .f32 c,
        .param .u64 .ptr .global .align 128 d) .maxntid 64, 2 { .shared .f32 s[8]; ret; }";
    let source = load(&format!("{HEADER}{entry}")).unwrap();
    let entry = &source.entries[0];
    let layout: Vec<_> = entry
        .parameters
        .iter()
        .map(|found| (found.offset, found.size))
        .collect();
    assert_eq!(layout, [(0, 1), (16, 24), (40, 4), (48, 8)]);
    assert_eq!(
        (entry.max_block, entry.shared_bytes),
        (Some([64, 2, 1]), 32)
    );
}

#[test]
fn only_a_wait_in_the_entrys_own_code_counts() {
    let text = ".version 7.8\n.target sm_90\n
        .entry a() { /* griddepcontrol.wait; */ griddepcontrol.launch_dependents; ret; }
        .entry b() { .loc 1 2 3\n top: griddepcontrol.wait; @!%p bra top; ld.L1::no_allocate.v2.f32 {a, b}, [c]; }";
    let waits: Vec<_> = load(text)
        .unwrap()
        .entries
        .iter()
        .map(|entry| entry.waits)
        .collect();
    assert_eq!(waits, [false, true]);
}

#[test]
fn a_family_of_variables_loads_as_its_members() {
    let text = format!("{HEADER}.global .u32 cell<2>; .entry k() {{ .reg .b32 %r<9>; ret; }}");
    let library = load(&text).unwrap().library;
    let variables = &library.variables;
    let names: Vec<_> = variables.iter().map(|it| &*it.name).collect();
    assert_eq!(names, ["cell0", "cell1"]);
}

#[test]
fn text_that_would_not_compile_is_refused_with_its_cause() {
    let invalid = CUresult::CUDA_ERROR_INVALID_PTX;
    let cases = [
        (
            "not a module".to_owned(),
            CUresult::CUDA_ERROR_INVALID_IMAGE,
            ".version",
        ),
        (
            ".version 8.8".to_owned(),
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            "'8.7'",
        ),
        (".version 8.7 .target sm_100".to_owned(), invalid, "sm_100"),
        (".version 7.0 .target sm_90".to_owned(), invalid, "7.8"),
        (format!("\u{feff}{HEADER}"), invalid, "unexpected character"),
        (
            format!("{HEADER}.entry k() {{ ret;"),
            invalid,
            "end of file",
        ),
        (
            format!("{HEADER}.entry k() {{ ret; }} }}"),
            invalid,
            "near '}'",
        ),
        (
            format!("{HEADER}.entry k() {{\n frob.u32 a; }}"),
            invalid,
            "line 5",
        ),
        (
            format!("{HEADER}.entry k() {{ griddepcontrol.wait; }}"),
            invalid,
            "sm_90",
        ),
    ];
    for (text, code, cause) in cases {
        let refusal = load(&text).err().expect("the module is refused");
        assert_eq!(refusal.code, code, "{text}");
        assert!(refusal.log.contains(cause), "{text}: {}", refusal.log);
    }
}
