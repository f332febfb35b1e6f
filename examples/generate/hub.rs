//! Downloads the default model. curl does the work, as it knows the system's certificates and proxies.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::{config, text, weights};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// The folder of the default model, downloaded if need be.
pub fn default_model(log: &mut dyn Write) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let cache = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no cache folder: set XDG_CACHE_HOME, or pass --model DIR")?;
    let folder = cache.join("cuda-graph").join(MODEL);
    fetch(&endpoint.to_string_lossy(), &folder, log)?;
    Ok(folder)
}

/// Downloads those of the model's files that `folder` lacks.
pub fn fetch(endpoint: &str, folder: &Path, log: &mut dyn Write) -> Result<()> {
    let endpoint = endpoint.trim_end_matches('/');
    for name in [config::FILE, text::FILE, weights::FILE] {
        if !folder.join(name).exists() {
            let url = format!("{endpoint}/{MODEL}/resolve/main/{name}");
            writeln!(log, "downloading {name} to {}", folder.display())?;
            download(&url, folder, name).with_context(|| {
                format!("cannot download {url} (--model DIR needs no download)")
            })?;
        }
    }
    Ok(())
}

/// The file gets its name only once all of it is on disk.
fn download(url: &str, folder: &Path, name: &str) -> Result<()> {
    let partial = fs::create_dir_all(folder)
        .and_then(|()| tempfile::NamedTempFile::with_suffix_in(".partial", folder))
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    let curl = Command::new("curl")
        .args(["--fail", "--location", "--silent", "--show-error"])
        .args(["--globoff", "--retry", "2", "--connect-timeout", "30"])
        // Gives up on a transfer that has stalled.
        .args(["--speed-limit", "1", "--speed-time", "300"])
        .args(["--url", url, "--output"])
        .arg(partial.path())
        .output()
        .context("cannot run curl")?;
    let complaint = String::from_utf8_lossy(&curl.stderr);
    let reason = complaint.lines().rfind(|line| line.starts_with("curl:"));
    ensure!(curl.status.success(), "{}", reason.unwrap_or("curl failed"));
    partial.as_file().sync_all()?;
    partial.persist(folder.join(name))?;
    Ok(())
}
