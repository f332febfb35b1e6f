//! The GPU's answers: a line for each case, with a hash of its results if they are exact, and with
//! the results themselves if they are approximate.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use cuda_graph_tests::{host_driver, raw};

use crate::bound::Bound;
use crate::values::{Kind, scramble};

/// What one case gave on the driver in use.
pub struct Outcome {
    pub name: String,
    /// The row that each result came from, or none for a whole kernel.
    pub operands: Vec<[u64; 4]>,
    pub results: Vec<u64>,
    pub bound: Option<(Bound, Kind)>,
    /// How many results, spread evenly, the table holds if they are approximate.
    pub kept: usize,
}

impl Outcome {
    fn kept_places(&self) -> impl Iterator<Item = usize> {
        let (all, kept) = (self.results.len(), self.kept.min(self.results.len()));
        // The second term keeps the places from all falling to the same lane.
        (0..kept).map(move |it| it * all / kept + it % (all / kept))
    }

    fn answer(&self) -> Vec<u64> {
        if self.bound.is_some() {
            return self.kept_places().map(|it| self.results[it]).collect();
        }
        let mut hash = 0;
        for result in &self.results {
            hash = scramble(hash ^ result).wrapping_add(1);
        }
        vec![hash >> 16]
    }

    fn describe(&self, place: usize) -> String {
        let row = self.operands.get(place % self.operands.len().max(1));
        let operands = row.map_or(&[][..], |row| row);
        format!("{operands:x?} -> {:x}", self.results[place])
    }

    fn fault(&self, expected: Option<&Vec<u64>>) -> Option<String> {
        let answer = self.answer();
        let Some(expected) = expected.filter(|it| it.len() == answer.len()) else {
            return Some("the table has no answer".into());
        };
        let Some((bound, kind)) = self.bound else {
            return (answer != *expected).then(|| "the results are not the GPU's".into());
        };
        let mut pairs = self.kept_places().zip(expected);
        let (place, gpu) = pairs.find(|&(at, &gpu)| !bound.holds(kind, self.results[at], gpu))?;
        Some(format!(
            "result {place} is {}, and the GPU's is {gpu:x}",
            self.describe(place)
        ))
    }
}

fn write(variable: &str, file: &str, text: impl FnOnce() -> String) {
    if let Some(folder) = env::var_os(variable) {
        fs::create_dir_all(&folder).expect("the folder can be made");
        fs::write(Path::new(&folder).join(file), text()).expect("the file can be written");
    }
}

pub fn dump(file: &str, text: impl FnOnce() -> String) {
    write("CUDA_GRAPH_DUMP", file, text);
}

fn parse(table: &str) -> HashMap<&str, Vec<u64>> {
    let lines = table.lines().filter(|line| !line.starts_with('#'));
    let number = |word| u64::from_str_radix(word, 16).expect("a hexadecimal number");
    let lines = lines.map(|line| line.split_once(' ').expect("a name and numbers"));
    lines
        .map(|(name, rest)| (name, rest.split(' ').map(number).collect()))
        .collect()
}

/// Panics unless the outcomes are those of `table`, all of them and no others.
pub fn compare(family: &str, outcomes: impl Iterator<Item = Outcome>, table: &str) {
    let (mut outcomes, mut seen) = (Vec::from_iter(outcomes), HashMap::new());
    for outcome in &mut outcomes {
        let count = seen.entry(outcome.name.clone()).or_insert(0);
        *count += 1;
        if *count > 1 {
            write!(outcome.name, "#{count}").unwrap();
        }
    }
    let file = format!("{family}.txt");
    dump(&file, || every_value(&outcomes));
    write("CUDA_GRAPH_WRITE_ANSWERS", &file, || new_table(&outcomes));

    let (mut expected, mut faults) = (parse(table), Vec::new());
    for outcome in &outcomes {
        let fault = outcome.fault(expected.remove(&*outcome.name).as_ref());
        faults.extend(fault.map(|fault| format!("{}: {fault}", outcome.name)));
    }
    faults.extend(
        expected
            .keys()
            .map(|name| format!("{name}: only the table has this case")),
    );
    assert!(
        faults.is_empty(),
        "{} of {} cases differ from answers/{file}; CUDA_GRAPH_DUMP=DIR writes their values, and \
         CUDA_GRAPH_WRITE_ANSWERS=DIR on a GPU writes a new table:\n{}",
        faults.len(),
        outcomes.len(),
        faults[..faults.len().min(40)].join("\n"),
    );
}

fn every_value(outcomes: &[Outcome]) -> String {
    let mut text = String::new();
    for outcome in outcomes {
        writeln!(text, "{}", outcome.name).unwrap();
        for place in 0..outcome.results.len() {
            writeln!(text, "{}", outcome.describe(place)).unwrap();
        }
    }
    text
}

fn new_table(outcomes: &[Outcome]) -> String {
    assert!(
        !host_driver::is_present(),
        "only a GPU may write the answers"
    );
    let device = raw::device_name(0).expect("a device has run the cases");
    let mut text = format!("# Written by CUDA_GRAPH_WRITE_ANSWERS on an {device}.\n");
    for outcome in outcomes {
        text += &outcome.name;
        text.extend(outcome.answer().iter().map(|it| format!(" {it:x}")));
        text += "\n";
    }
    text
}
