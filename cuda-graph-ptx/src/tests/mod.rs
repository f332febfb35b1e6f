mod image;

pub(crate) fn count_steps(_: usize) {}
