//! The two forms in which users get the crates: packages and a git repository.

use std::path::Path;

use anyhow::{Result, ensure};
use cargo_metadata::{MetadataCommand, Package};
use xshell::{Shell, cmd};

use crate::workspace::Workspace;

const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const CANDLE: &str = "cuda-graph-candle/Cargo.toml";

/// Packages the workspace's published crates, and unpacks them in `scratch`. Returns the manifest
/// section that puts them in the place of released ones.
pub fn package_workspace(workspace: &Workspace, scratch: &Path) -> Result<String> {
    let packages = workspace.published_arguments();
    // Building the consumer is the verification.
    cmd!(
        workspace.sh,
        "cargo package --quiet --allow-dirty --no-verify {packages...}"
    )
    .run()?;
    let patches = workspace
        .published()
        .map(|package| unpack(workspace, package, scratch));
    Ok(format!(
        "[patch.crates-io]\n{}",
        patches.collect::<Result<String>>()?
    ))
}

/// Does the same for `cuda-graph-candle`. Returns its version, and its line for that section.
pub fn package_candle(workspace: &Workspace, scratch: &Path) -> Result<(String, String)> {
    let target_dir = workspace.target_dir();
    // A lock file would need this version of `cuda-graph` to have been released.
    cmd!(
        workspace.sh,
        "cargo package --quiet --allow-dirty --no-verify --exclude-lockfile --manifest-path {CANDLE} --target-dir {target_dir}"
    )
    .run()?;
    let metadata = MetadataCommand::new()
        .manifest_path(workspace.root().join(CANDLE))
        .no_deps()
        .exec()?;
    let package = &metadata.packages[0];
    let patch = unpack(workspace, package, scratch)?;
    Ok((package.version.to_string(), patch))
}

fn unpack(workspace: &Workspace, package: &Package, scratch: &Path) -> Result<String> {
    let sh = &workspace.sh;
    let name = format!("{}-{}", package.name, package.version);
    let archive = workspace.target_dir().join(format!("package/{name}.crate"));
    cmd!(
        sh,
        "tar --extract --touch --file {archive} --directory {scratch}"
    )
    .quiet()
    .run()?;
    let folder = scratch.join(&name);
    for licence in LICENCES {
        let packaged = sh.read_file(folder.join(licence)).ok();
        ensure!(
            packaged == Some(sh.read_file(licence)?),
            "{name} lacks the project's {licence}"
        );
    }
    Ok(format!("{} = {{ path = {folder:?} }}\n", package.name))
}

/// Makes a repository of the working tree that `sh` is in, so that uncommitted changes are tested
/// too, and returns its URL.
pub fn commit(sh: &Shell, scratch: &Path) -> Result<String> {
    let (root, repository) = (sh.current_dir(), scratch.join("cuda-graph.git"));
    cmd!(sh, "git init --quiet --bare {repository}")
        .quiet()
        .run()?;
    // The checkout's own list of files to ignore is not in the tree. A source archive has none.
    let list = cmd!(sh, "git rev-parse --git-path info/exclude").ignore_stderr();
    if let Ok(ignored) = list.read().and_then(|file| sh.read_file(file)) {
        sh.write_file(repository.join("info/exclude"), ignored)?;
    }
    let git = || cmd!(sh, "git --git-dir {repository} --work-tree {root}").quiet();
    git().args(["add", "--all"]).run()?;
    git()
        .args(["-c", "user.name=xtask"])
        .args(["-c", "user.email=xtask@example.invalid"])
        .args(["commit", "--quiet", "--no-gpg-sign", "--message=Snapshot"])
        .run()?;
    Ok(format!("file://{}", repository.display()))
}

#[cfg(test)]
mod tests {
    use xshell::{Shell, cmd};

    #[test]
    fn a_snapshot_has_new_files_and_leaves_out_what_the_checkout_ignores() -> anyhow::Result<()> {
        let sh = Shell::new()?;
        let scratch = sh.create_temp_dir()?;
        sh.change_dir(sh.create_dir(scratch.path().join("checkout"))?);
        cmd!(sh, "git init --quiet").quiet().run()?;
        sh.write_file(".git/info/exclude", "/weights")?;
        sh.write_file("weights", "")?;
        sh.write_file("new.rs", "")?;

        let url = super::commit(&sh, scratch.path())?;
        sh.change_dir(scratch.path());
        cmd!(sh, "git clone --quiet {url} clone").quiet().run()?;
        assert_eq!(cmd!(sh, "git -C clone ls-files").read()?, "new.rs");
        Ok(())
    }
}
