//! Holds the snapshots of the public API to those of the last release.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

/// A copy, because a shallow clone or a source archive has no history to read them from.
const FOLDER: &str = "api/released";

/// The words that declare something which a path can lead through.
const CONTAINERS: [&str; 7] = ["mod", "struct", "enum", "union", "trait", "type", "use"];

/// Fails if a line of a released snapshot is not in the present one.
pub fn check(sh: &Shell) -> Result<()> {
    let mut count = 0;
    for file in sh.read_dir(FOLDER)? {
        let name = file.file_name().context("a snapshot has no name")?;
        let current = sh.read_file(Path::new("api").join(name))?;
        for line in lost_lines(&sh.read_file(&file)?, &current) {
            println!("- {line}");
            count += 1;
        }
    }
    ensure!(
        count == 0,
        "the {count} released items above were removed or changed; restore them, and add new ones beside them"
    );
    println!("The snapshots in api/ only add to those in {FOLDER}/.");
    Ok(())
}

fn lost_lines<'a>(released: &'a str, current: &str) -> Vec<&'a str> {
    let kept: HashSet<_> = as_users_see(current).collect();
    let lines = released.lines().zip(as_users_see(released));
    let lost = lines.filter(|(_, seen)| !kept.contains(seen));
    lost.map(|(line, _)| line).collect()
}

/// Each line, with `_` for the private modules in its paths. No user can name those.
fn as_users_see(snapshot: &str) -> impl Iterator<Item = String> {
    let public: HashSet<_> = snapshot.lines().filter_map(container).collect();
    snapshot.lines().map(move |line| {
        let pieces = line.split_inclusive(|letter| !is_in_path(letter));
        pieces.map(|it| hide_private_modules(it, &public)).collect()
    })
}

/// The path that a line such as `pub struct cuda_graph::Buffer<T>` declares.
fn container(line: &str) -> Option<&str> {
    let mut words = line.split(' ').skip_while(|it| !CONTAINERS.contains(it));
    let path = words.nth(1)?.split(|letter| !is_in_path(letter)).next()?;
    Some(path.trim_end_matches(':'))
}

fn hide_private_modules(path: &str, public: &HashSet<&str>) -> String {
    let segments: Vec<_> = path.split("::").collect();
    let is_module = |name: &&&str| name.starts_with(char::is_lowercase);
    let modules = segments[..segments.len() - 1]
        .iter()
        .take_while(is_module)
        .count();
    let is_private = |&last: &usize| !public.contains(&*segments[..=last].join("::"));
    match (0..modules).find(is_private) {
        // Where the crate itself is not declared, the path is another crate's.
        None | Some(0) => path.to_owned(),
        Some(_) => format!("{}::_::{}", segments[0], segments[modules..].join("::")),
    }
}

fn is_in_path(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | ':')
}

#[cfg(test)]
mod tests {
    use super::lost_lines;

    const RELEASED: &str = "\
pub mod demo
pub mod demo::engine
pub struct demo::engine::Cache<K>
pub fn demo::engine::Cache<K>::get(&self, K) -> core::option::Option<demo::Op>
#[repr(transparent)] pub struct demo::status_enum(pub u32)
pub const demo::status_enum::OK: demo::status_enum
pub trait demo::Enqueue: demo::op::enqueue::Sealed + core::marker::Send
impl core::marker::Sync for demo::Op";

    /// The numbers of the lines that are lost if `from` becomes `to`, counted from 0.
    fn lost_by(from: &str, to: &str) -> Vec<usize> {
        assert!(RELEASED.contains(from));
        let lost = lost_lines(RELEASED, &RELEASED.replace(from, to));
        let number = |lost| RELEASED.lines().position(|line| line == lost).unwrap();
        lost.into_iter().map(number).collect()
    }

    #[test]
    fn additions_and_another_order_lose_nothing() {
        let mut lines: Vec<_> = RELEASED.lines().rev().collect();
        lines.insert(3, "pub fn demo::engine::Cache<K>::clear(&mut self)");
        assert_eq!(lost_lines(RELEASED, &lines.join("\n")), [""; 0]);
    }

    #[test]
    fn a_removed_or_changed_item_is_lost() {
        assert_eq!(lost_by("impl core::marker::Sync for demo::Op", ""), [7]);
        assert_eq!(lost_by("Sync for", "Send for"), [7]);
        assert_eq!(lost_by("&self", "&mut self"), [3]);
        assert_eq!(lost_by("core::option", "other::option"), [3]);
        assert_eq!(lost_by("status_enum::OK", "other_enum::OK"), [5]);
        assert_eq!(lost_lines(RELEASED, "").len(), 8);
    }

    #[test]
    fn a_private_path_may_move() {
        assert_eq!(lost_by("op::enqueue::Sealed", "record::Sealed"), [0; 0]);
        assert_eq!(
            lost_by("op::enqueue::Sealed", "engine::seal::Sealed"),
            [0; 0]
        );
    }

    #[test]
    fn a_private_bound_may_not_change_in_another_way() {
        assert_eq!(lost_by("::Sealed", "::Other"), [6]);
        assert_eq!(lost_by(" + core::marker::Send", ""), [6]);
    }

    #[test]
    fn a_public_path_may_not_move() {
        assert_eq!(lost_by("demo::engine", "demo::serving"), [1, 2, 3]);
        assert_eq!(lost_by("engine::Cache", "engine::inner::Cache"), [2, 3]);
    }
}
