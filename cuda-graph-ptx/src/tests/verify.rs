use super::{HEAD, with_kernel};
use crate::{parse, verify};

fn check(text: &str) -> Result<(), String> {
    verify(&parse(text).unwrap()).map_err(|error| error.to_string())
}

#[test]
fn text_that_would_not_compile_is_refused_with_its_line_and_cause() {
    for (text, message) in [
        (
            ".version 7.0\n.target sm_90".into(),
            "line 2: .target sm_90 needs .version 7.8 or later",
        ),
        (
            with_kernel("", "frob.u32 a;"),
            "line 7: unknown instruction 'frob'",
        ),
        (
            with_kernel(".entry k() { ret; }", ""),
            "line 5: duplicate definition of 'k'",
        ),
        (
            with_kernel(".global .u32 k;", ""),
            "line 5: duplicate definition of 'k'",
        ),
        (
            with_kernel("", "griddepcontrol.wait;").replace("sm_90", "sm_89"),
            "line 7: 'griddepcontrol' needs .target sm_90 or later",
        ),
        (
            with_kernel(".func f() { end: ret; }", "bra end;"),
            "line 7: branch to the undefined label 'end'",
        ),
        (
            format!("{HEAD}.entry k(.param .b8 p[32765]) {{}}"),
            "line 4: 'k' uses too much parameter space: 32765 bytes, of at most 32764",
        ),
        (
            with_kernel("", ".shared .b8 s[49153];"),
            "line 5: 'k' uses too much shared data: 49153 bytes, of at most 49152",
        ),
    ] {
        assert_eq!(check(&text), Err(message.into()));
    }
}

#[test]
fn sizes_past_64_bits_are_too_large_and_do_not_wrap() {
    let huge = ".param .b64 p[0x8000000000000000][2], .param .align 0 .b64 q";
    let error = check(&format!("{HEAD}.entry k({huge}) {{}}")).unwrap_err();
    assert!(error.contains(&u64::MAX.to_string()), "{error}");
}

#[test]
fn valid_text_passes_even_where_it_is_not_read() {
    assert_eq!(check(include_str!("texts/tour.ptx")), Ok(()));
    let body = ".shared .b8 s[49152]; add.u32 %r, %r, 1 << 2;";
    assert_eq!(check(&with_kernel(".entry k();", body)), Ok(()));
}
