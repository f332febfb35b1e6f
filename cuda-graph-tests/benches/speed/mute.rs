//! Keeps criterion's figures out of a rehearsal: it has no switch for printing or for saving them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::{env, process};

/// While this lives, what the process prints is thrown away.
pub struct Mute {
    saved: [(RawFd, OwnedFd); 2],
    folder: PathBuf,
}

fn redirect(descriptor: RawFd, to: &impl AsRawFd) {
    _ = io::stdout().flush();
    // SAFETY: both are open, and `descriptor` is a standard stream, which stays open.
    unsafe { libc::dup2(to.as_raw_fd(), descriptor) };
}

impl Mute {
    pub fn new() -> io::Result<Self> {
        let nowhere = File::options().write(true).open("/dev/null")?;
        let out = io::stdout().as_fd().try_clone_to_owned()?;
        let errors = io::stderr().as_fd().try_clone_to_owned()?;
        let saved = [(libc::STDOUT_FILENO, out), (libc::STDERR_FILENO, errors)];
        let folder = env::temp_dir().join(format!("cuda-graph-rehearsal-{}", process::id()));
        fs::create_dir(&folder)?;
        for (descriptor, _) in &saved {
            redirect(*descriptor, &nowhere);
        }
        Ok(Self { saved, folder })
    }

    /// A folder that is removed with this.
    pub fn folder(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Mute {
    fn drop(&mut self) {
        for (descriptor, saved) in &self.saved {
            redirect(*descriptor, saved);
        }
        _ = fs::remove_dir_all(&self.folder);
    }
}
