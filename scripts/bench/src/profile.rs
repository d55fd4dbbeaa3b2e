// SPDX-License-Identifier: GPL-2.0

//! Instructions by function. The emulator counts them by address, with `count.c`, and the guest's
//! kallsyms has the names.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{ensure, Result};

use crate::contender::Reading;

const TOP_FUNCTIONS: usize = 40;
/// And so many more of Ferry's own.
const TOP_FERRY_FUNCTIONS: usize = 30;

/// As in `count.c`: it marks a slot for the kernel's code that ran after that of the address.
const CALLED: u64 = 2;

/// A module and a function in it.
type Place = (String, String);

pub struct Counts {
    instructions: BTreeMap<Place, u64>,
    /// The kernel's own instructions again, by the place outside it that ran last.
    called: BTreeMap<Place, u64>,
    messages: u64,
}

pub fn count(table: &Path, measure: impl FnOnce() -> Result<Reading>) -> Result<Counts> {
    let before = read_table(table)?;
    let reading = measure()?;
    let after = read_table(table)?;
    let growth = slots(&after).zip(slots(&before));
    let growth = growth.map(|([address, after], [_, before])| (address, after - before));
    let kallsyms = fs::read_to_string("/proc/kallsyms")?;
    let (called, own): (Vec<_>, _) = growth.partition(|(address, _)| address & CALLED != 0);
    Ok(Counts {
        instructions: by_function(own.into_iter(), &kallsyms),
        called: by_function(called.into_iter(), &kallsyms),
        messages: reading.total,
    })
}

/// Past the guest's cache, since the host keeps changing the file.
fn read_table(path: &Path) -> Result<Vec<u8>> {
    let mut file = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECT)
        .open(path)?;
    let mut table = vec![0; file.metadata()?.len() as usize];
    file.read_exact(&mut table)?;
    Ok(table)
}

/// Each has an address and a count.
fn slots(table: &[u8]) -> impl Iterator<Item = [u64; 2]> + '_ {
    let word = |bytes: &[u8]| bytes.try_into().map_or(0, u64::from_ne_bytes);
    let slots = table.chunks_exact(16);
    slots.map(move |slot| [word(&slot[..8]), word(&slot[8..])])
}

fn by_function(counts: impl Iterator<Item = (u64, u64)>, kallsyms: &str) -> BTreeMap<Place, u64> {
    let symbols = kallsyms.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        let name = words.nth(1)?;
        let module = words.next().unwrap_or("kernel").trim_matches(['[', ']']);
        (address >> 63 == 1).then_some((address, module, name))
    });
    let mut symbols: Vec<_> = symbols.chain([(0, "user", "programs")]).collect();
    symbols.sort_unstable();
    let mut functions = BTreeMap::new();
    for (address, count) in counts.filter(|&(_, count)| count > 0) {
        let (_, module, name) = symbols[symbols.partition_point(|symbol| symbol.0 <= address) - 1];
        *functions.entry((module.into(), name.into())).or_default() += count;
    }
    functions
}

/// What the longer run has more, for each of its further messages. The largest comes first.
fn for_each_message<'a>(short: &'a Counts, long: &'a Counts) -> Vec<(&'a Place, f64)> {
    let messages = (long.messages - short.messages) as f64;
    let mut growth = BTreeMap::new();
    for (counts, sign) in [(long, 1.0), (short, -1.0)] {
        for (place, &count) in &counts.instructions {
            *growth.entry(place).or_default() += sign * count as f64 / messages;
        }
    }
    largest_first(growth)
}

/// The instructions for each message of `modules`, with all the kernel's code that they call.
pub fn share(short: &Counts, long: &Counts, modules: &[&str]) -> Result<f64> {
    let [less, more] = [short, long].map(|counts| {
        let places = counts.instructions.iter().chain(&counts.called);
        let chosen = places.filter(|((module, _), _)| modules.contains(&module.as_str()));
        chosen.map(|(_, count)| count).sum::<u64>()
    });
    ensure!(
        long.messages > short.messages && more > less,
        "the runs are too short for a profile"
    );
    Ok((more - less) as f64 / (long.messages - short.messages) as f64)
}

fn largest_first<K>(figures: BTreeMap<K, f64>) -> Vec<(K, f64)> {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(|a, b| b.1.total_cmp(&a.1));
    figures
}

pub fn describe(short: &Counts, long: &Counts) -> Result<String> {
    ensure!(
        long.messages > short.messages,
        "the runs are too short for a profile"
    );
    let mut functions = for_each_message(short, long);
    let mut modules = BTreeMap::new();
    for ((module, _), count) in &functions {
        for name in ["in all", module] {
            *modules.entry(name).or_default() += count;
        }
    }
    let mut text = String::new();
    for (module, count) in largest_first(modules).iter().filter(|each| each.1 >= 0.5) {
        text += &format!("{count:10.0}  {module}\n");
    }

    functions.retain(|(_, count)| *count >= 0.5);
    let others = functions.iter().skip(TOP_FUNCTIONS);
    let more_of_ferry = others.filter(|((module, _), _)| module.starts_with("ferry"));
    let top = functions.iter().take(TOP_FUNCTIONS);
    let top: Vec<_> = top.chain(more_of_ferry.take(TOP_FERRY_FUNCTIONS)).collect();
    let names = top.iter().map(|((_, name), _)| name);
    let names = Command::new("llvm-cxxfilt").args(names).output()?.stdout;
    let names = String::from_utf8(names)?;
    ensure!(names.lines().count() == top.len(), "demangling lost a name");
    text += "\n";
    for (((module, _), count), name) in top.iter().zip(names.lines()) {
        text += &format!("{count:10.0}  {module:10} {name:.110}\n");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_happens_once_is_left_out_and_an_address_belongs_to_the_symbol_below_it() {
        let kallsyms = "ffffffffc0000100 t poll\t[ferry]\nffffffff81000000 T schedule\n";
        let run = |messages, figures: [u64; 3]| {
            let addresses = [0xffffffffc00000f0, 0xffffffffc0000100, 1];
            let instructions = by_function(addresses.into_iter().zip(figures), kallsyms);
            Counts {
                instructions,
                called: by_function([(0xffffffffc0000102, figures[0])].into_iter(), kallsyms),
                messages,
            }
        };
        let (short, long) = (run(10, [1020, 70, 500]), run(30, [1060, 210, 500]));
        let found = for_each_message(&short, &long).into_iter();
        let found = found.map(|((module, name), count)| format!("{count} {module} {name}"));
        assert_eq!(
            found.collect::<Vec<_>>(),
            ["7 ferry poll", "2 kernel schedule", "0 user programs"]
        );
        assert_eq!(share(&short, &long, &["ferry", "user"]).unwrap(), 9.0);
    }
}
