//! Feeds any bytes to the image checks and the PTX editor. From the repository's root:
//!
//! ```sh
//! mkdir -p fuzz/corpus/module
//! cargo fuzz run --sanitizer none module fuzz/corpus/module fuzz/seeds -- -max_total_time=60
//! ```
//!
//! Neither holds unsafe code, so no sanitizer is needed, and stable Rust will do. Put a cubin and a
//! fatbin in the corpus to start deeper in those formats.

#![no_main]

#[allow(dead_code)]
#[path = "../../cuda-graph/src/plan/image.rs"]
mod image;
#[path = "../../cuda-graph/src/plan/ptx/mod.rs"]
mod ptx;

use image::Image;
use ptx::{Trigger, add_waits};

const WAIT: &str = " griddepcontrol.wait;";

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
    if let Ok(text) = str::from_utf8(bytes) {
        let trigger = [Trigger::None, Trigger::BeforeWait, Trigger::AfterWait][text.len() % 3];
        check_edit(text, trigger);
    }
});

fn check_edit(text: &str, trigger: Trigger) {
    let Ok(once) = add_waits(text, trigger) else {
        return;
    };
    assert_eq!(once.text.lines().count(), text.lines().count());

    // A second edit must agree with the first, and find nothing to do but add its own waits.
    let twice = add_waits(&once.text, Trigger::None).expect("the editor reads its own output");
    assert_eq!(twice.text.replace(WAIT, ""), once.text.replace(WAIT, ""));
    let added = twice.text.matches(WAIT).count() - once.text.matches(WAIT).count();
    assert_eq!(
        once.text.matches(WAIT).count(),
        text.matches(WAIT).count() + added
    );
    for name in text.split(|c: char| !c.is_ascii_alphanumeric() && !"_$%".contains(c)) {
        assert_eq!(once.kernel(name), twice.kernel(name));
        assert!(once.kernel(name).is_err() || added > 0);
    }
}
