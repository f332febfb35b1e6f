use fastrand::Rng;

use crate::image::{Image, ImageError, inspect};

const PTX: &str = "// a comment\n/* another */\n.version 8.7\n.target sm_75\n";

fn set(bytes: &mut [u8], offset: usize, size: usize, value: u64) {
    bytes[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]);
}

/// The header, 16 bytes of names, three sections at 80 and one segment at 272.
fn cubin() -> Vec<u8> {
    let mut bytes = b"\x7fELF\x02\x01".to_vec();
    bytes.resize(328, 0);
    let header = [
        (18, 190),
        (32, 272),
        (40, 80),
        (54, 56),
        (56, 1),
        (58, 64),
        (60, 3),
        (62, 1),
    ];
    let names = [(148, 3), (168, 64), (176, 16)];
    let zeroed_global = [(212, 8), (240, 60_000)];
    let segment = [(280, 64), (304, 16)];
    for &(offset, value) in [&header[..], &names, &zeroed_global, &segment]
        .concat()
        .iter()
    {
        set(&mut bytes, offset, 2, value);
    }
    bytes
}

fn fatbin(entries: &[(u64, &[u8])]) -> Vec<u8> {
    let mut bytes = b"\x50\xed\x55\xba\x01\x00\x10\x00\0\0\0\0\0\0\0\0".to_vec();
    for &(kind, payload) in entries {
        let mut header = [0; 64];
        set(&mut header, 0, 2, kind);
        set(&mut header, 4, 4, 64);
        set(&mut header, 8, 8, payload.len() as u64);
        bytes.extend(header.iter().chain(payload));
    }
    let size = bytes.len() as u64 - 16;
    set(&mut bytes, 8, 8, size);
    bytes
}

fn error(bytes: &[u8]) -> String {
    inspect(bytes).unwrap_err().to_string()
}

#[test]
fn ptx_reads_the_same_however_it_was_saved() {
    let clean = Image::Ptx {
        text: PTX.into(),
        version: Some((8, 7)),
    };
    let crlf = PTX.replace('\n', "\r\n");
    for text in [
        PTX.into(),
        format!("{PTX}\0\0"),
        format!("\u{feff}{crlf}\0"),
        crlf,
    ] {
        assert_eq!(inspect(text.as_bytes()), Ok(clean.clone()));
    }
}

#[test]
fn bytes_that_the_assembler_refuses_in_comments_are_replaced() {
    let text = "// caf? ??\n.version x".into();
    let version = None;
    let saved = b"// caf\xe9 \xc3\xa9\n.version x";
    assert_eq!(inspect(saved), Ok(Image::Ptx { text, version }));
}

#[test]
fn bad_text_is_refused_with_its_cause() {
    for empty in [&b""[..], b"\0", b"\xef\xbb\xbf \n"] {
        assert_eq!(inspect(empty), Err(ImageError::Empty));
    }
    assert_eq!(
        error(b".version 8.0\0x"),
        "the PTX has a NUL at byte 12, before its end"
    );
    for text in [PTX.into(), format!("\u{feff}{PTX}")] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
            assert_eq!(inspect(&bytes), Err(ImageError::Utf16));
        }
    }
    for other in [
        &b"kernels/axpy.ptx"[..],
        b"__global__ void f() {}",
        b"\x89PNG\0\x01",
        b"/*",
    ] {
        assert_eq!(inspect(other), Err(ImageError::Unrecognized));
    }
    let pasted = inspect(b"// Made by nvcc\r\n\x1b[32m$ cat k.ptx\r\n.version 8.0\r\n");
    assert_eq!(pasted, Err(ImageError::BeforeVersion { line: 2 }));
}

#[test]
fn every_cut_of_a_binary_image_is_refused() {
    let cubin = cubin();
    let fatbin = fatbin(&[(2, &cubin), (1, b".version 8.0\0")]);
    assert_eq!(inspect(&cubin), Ok(Image::Cubin(&cubin)));
    assert_eq!(inspect(&fatbin), Ok(Image::Fatbin(&fatbin)));
    for whole in [&cubin, &fatbin] {
        for size in 1..whole.len() {
            assert!(error(&whole[..size]).contains("cut off"), "{size} bytes");
        }
    }
    assert_eq!(
        error(&cubin[..100]),
        "the cubin is cut off: it needs 328 bytes, but has 100"
    );
}

#[test]
fn a_header_that_points_outside_is_refused() {
    let tables = [(32, 8), (40, 8), (56, 2), (60, 2), (62, 2)];
    let contents = [(144, 4), (168, 8), (176, 8), (280, 8), (304, 8)];
    for (offset, size) in [tables, contents].concat() {
        let mut bytes = cubin();
        set(&mut bytes, offset, size, u64::MAX - 1);
        assert!(inspect(&bytes).is_err(), "field at {offset}");
        assert!(
            inspect(&fatbin(&[(2, &bytes)])).is_err(),
            "field at {offset}"
        );
    }
    for offset in [20, 24, 32, 36, 48, 52] {
        let mut bytes = fatbin(&[(2, &cubin())]);
        set(&mut bytes, offset, 4, 1000);
        assert!(error(&bytes).contains("cut off"), "field at {offset}");
    }
    assert!(error(&fatbin(&[(1, b".version 8.0")])).contains("no final NUL"));
    assert!(error(&fatbin(&[])).contains("no code"));
}

#[test]
fn a_host_executable_is_not_a_cubin() {
    let mut bytes = cubin();
    set(&mut bytes, 18, 2, 62);
    assert!(error(&bytes).contains("not for a 64-bit CUDA device"));
}

#[test]
fn damaged_images_are_judged_without_a_panic() {
    let mut rng = Rng::with_seed(0);
    let whole = fatbin(&[(2, &cubin()), (1, b".version 8.0\0")]);
    let refused = (0..5000).filter(|_| {
        let mut bytes = whole.clone();
        for _ in 0..4 {
            bytes[rng.usize(..whole.len())] = [0, 255, rng.u8(..)][rng.usize(..3)];
        }
        inspect(&bytes).is_err()
    });
    assert!((1000..5000).contains(&refused.count()));
}
