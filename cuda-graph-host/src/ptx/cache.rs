//! Remembers what was read from recent images, since tests load the same few thousands of times.

use rustc_hash::FxHashMap;

use super::{Refusal, Source, parse};
use crate::device::Settings;

const MAX_IMAGES: usize = 64;
const MAX_IMAGE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Cache(FxHashMap<Box<[u8]>, Source>);

impl Cache {
    /// `settings` must be the same in every call.
    pub fn parse(&mut self, image: &[u8], settings: &Settings) -> Result<Source, Refusal> {
        if let Some(source) = self.0.get(image) {
            return Ok(source.clone());
        }
        let source = parse(image, settings)?;
        if self.0.len() == MAX_IMAGES {
            self.0.clear();
        }
        if image.len() <= MAX_IMAGE_BYTES {
            self.0.insert(image.into(), source.clone());
        }
        Ok(source)
    }
}
