//! Source files, and a cache that compiles only those that changed.

use std::{
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{self, Path, PathBuf},
};

use crate::Result;

pub struct Source {
    pub path: PathBuf,
    pub stem: String,
    pub text: String,
}

impl Source {
    /// The `.cu` files of `folder`, in name order.
    pub fn all(folder: &str) -> Result<Vec<Self>> {
        let mut sources = Vec::new();
        for entry in fs::read_dir(path::absolute(folder)?)? {
            let path = entry?.path();
            if path.extension().is_some_and(|found| found == "cu") {
                let stem = path.file_stem().unwrap_or_default().to_string_lossy();
                sources.push(Self {
                    stem: stem.into_owned(),
                    text: fs::read_to_string(&path)?,
                    path,
                });
            }
        }
        sources.sort_by(|a, b| a.stem.cmp(&b.stem));
        Ok(sources)
    }

    /// This file's text and that of the headers which it includes from its own folder.
    pub fn text_with_headers(&self) -> String {
        let mut texts = vec![self.text.clone()];
        let mut next = 0;
        while let Some(text) = texts.get(next).cloned() {
            let headers = text
                .lines()
                .filter_map(|line| line.strip_prefix("#include \"")?.split('"').next())
                .filter_map(|name| fs::read_to_string(self.path.with_file_name(name)).ok());
            for header in headers {
                if !texts.contains(&header) {
                    texts.push(header);
                }
            }
            next += 1;
        }
        texts.concat()
    }
}

/// Compiles `file` to `output`, unless that was last made with the same command and `inputs`.
pub fn compile_if_changed(
    build: &mut cc::Build,
    file: &Path,
    inputs: impl Hash,
    output: &Path,
) -> Result<()> {
    let compiler = build.try_get_compiler()?;
    let compiler_age = fs::metadata(compiler.path()).and_then(|file| file.modified());
    let mut hasher = DefaultHasher::new();
    (compiler.path(), compiler_age.ok(), compiler.args(), inputs).hash(&mut hasher);
    let fingerprint = hasher.finish().to_string();

    let stamp = PathBuf::from(format!("{}.stamp", output.display()));
    if output.exists() && fs::read_to_string(&stamp).is_ok_and(|last| last == fingerprint) {
        return Ok(());
    }
    for compiled in build.file(file).try_compile_intermediates()? {
        fs::rename(compiled, output)?;
    }
    Ok(fs::write(stamp, fingerprint)?)
}
