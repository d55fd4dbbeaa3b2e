// SPDX-License-Identifier: GPL-2.0

//! Where both processors' time goes. perf only takes the samples: it names a module's addresses
//! from the module's file, which is not where it looks, so the names come from kallsyms.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};

use crate::process;

const DATA: &str = "/tmp/perf.data";
const TOP_SYMBOLS: usize = 40;
const TOP_FERRY_SYMBOLS: usize = 20;
const KERNEL_HALF: u64 = 1 << 63;
const USER: Place = ("user", "programs");

/// A module and a function in it.
type Place<'a> = (&'a str, &'a str);

pub fn around(work: impl FnOnce() -> Result<()>) -> Result<String> {
    // The shell says when sampling has begun, and lasts until its input ends.
    let mut perf = Command::new("perf")
        .args("record -q -a -e cpu-clock -F 1999 --no-buildid --synth=no".split(' '))
        .args(["-o", DATA, "--", "sh", "-c", "echo; read line; true"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start perf")?;
    BufReader::new(perf.stdout.take().context("no pipe")?).read_line(&mut String::new())?;
    let worked = work();
    ensure!(perf.wait()?.success(), "perf failed");
    worked?;

    let addresses = process::run(&format!("perf script -i {DATA} -F ip"))?;
    let kallsyms = fs::read_to_string("/proc/kallsyms")?;
    summarize(&locate(&addresses, &kallsyms)?)
}

fn locate<'a>(addresses: &str, kallsyms: &'a str) -> Result<Vec<Place<'a>>> {
    let symbols = kallsyms.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let address = u64::from_str_radix(words.next()?, 16).ok()?;
        let name = words.nth(1)?;
        let module = match words.next() {
            Some(module) => module.trim_matches(['[', ']']),
            None if name.ends_with("safe_halt") || name.ends_with("_idle") => "idle",
            None => "kernel",
        };
        Some((address, (module, name)))
    });
    let mut symbols: Vec<_> = symbols.collect();
    symbols.sort_unstable();
    let place = |word| {
        let address = u64::from_str_radix(word, 16).context("perf printed no address")?;
        let below = &symbols[..symbols.partition_point(|symbol| symbol.0 <= address)];
        let symbol = below.last().filter(|_| address >= KERNEL_HALF);
        Ok(symbol.map_or(USER, |symbol| symbol.1))
    };
    addresses.split_whitespace().map(place).collect()
}

fn summarize(samples: &[Place]) -> Result<String> {
    let line = |count: usize, words: &str| {
        let share = 100.0 * count as f64 / samples.len() as f64;
        format!("{share:7.2}%  {words}\n")
    };
    let mut text = String::new();
    for ((module, _), count) in ranked(samples.iter().map(|place| (place.0, ""))) {
        text += &line(count, module);
    }
    let places = ranked(samples.iter().copied());
    let others = places.iter().skip(TOP_SYMBOLS);
    let more_of_ferry = others.filter(|((module, _), _)| *module == "ferry");
    let top = places.iter().take(TOP_SYMBOLS);
    let top: Vec<_> = top.chain(more_of_ferry.take(TOP_FERRY_SYMBOLS)).collect();
    let names = top.iter().map(|((_, name), _)| name);
    let names = Command::new("llvm-cxxfilt").args(names).output()?.stdout;
    let names = String::from_utf8(names)?;
    ensure!(names.lines().count() == top.len(), "demangling lost a name");
    text += "\n";
    for (((module, _), count), name) in top.iter().zip(names.lines()) {
        text += &line(*count, &format!("{module:10} {name:.110}"));
    }
    Ok(text)
}

fn ranked<'a>(places: impl Iterator<Item = Place<'a>>) -> Vec<(Place<'a>, usize)> {
    let mut counts = HashMap::new();
    places.for_each(|place| *counts.entry(place).or_insert(0) += 1);
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by_key(|&(place, count)| (usize::MAX - count, place));
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_symbol_below_it() {
        let kallsyms = "ffffffffc0000100 t poll\t[ferry]\nffffffff81000000 T schedule\n";
        let found = locate("ffffffffc00000ff ffffffffc0000100 7f00", kallsyms).unwrap();
        assert_eq!(found, [("kernel", "schedule"), ("ferry", "poll"), USER]);
    }
}
