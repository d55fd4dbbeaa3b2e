// SPDX-License-Identifier: GPL-2.0

//! The modules of a run. A TOML file's keys become options, so that both are checked alike.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{anyhow, bail, ensure, Context, Result};
use clap::{CommandFactory, Parser};
use toml::{Table, Value};

use super::files::with_suffix;
use super::Args;

pub struct Plan {
    pub modules: Vec<Args>,
    /// The whole run's. A module may have its own too.
    pub start: Option<String>,
    pub stop: Option<String>,
    /// Whether it came from a file.
    pub is_listed: bool,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct Options {
    #[command(flatten)]
    args: Args,
}

/// By the option's name.
type Keys = BTreeMap<String, Value>;

impl Plan {
    pub fn new(mut args: Args) -> Result<Self> {
        let Some(path) = &args.config else {
            return Ok(Self {
                start: args.run.start.take(),
                stop: args.run.stop.take(),
                modules: vec![args],
                is_listed: false,
            });
        };
        let read = || Self::parse(&fs::read_to_string(path)?, &args, &other_options());
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// `words` override the file, and are what `given` was parsed from.
    fn parse(text: &str, given: &Args, words: &[OsString]) -> Result<Self> {
        let table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().split('\n').count();
            anyhow!("line {line}: {}", error.message().replace('\n', "; "))
        })?;
        let mut shared = keys(table)?;
        let tables = match (shared.remove("module"), shared.remove("modules")) {
            (Some(modules), None) | (None, Some(modules)) => module_tables(modules)?,
            _ => bail!("expected a [[module]] table for each device"),
        };
        let start = given.run.start.clone().or(text_of(&mut shared, "start")?);
        let stop = given.run.stop.clone().or(text_of(&mut shared, "stop")?);
        let output =
            (given.files.output.clone()).or(text_of(&mut shared, "output")?.map(Into::into));

        let (mut modules, mut names) = (Vec::new(), HashSet::new());
        for (index, own) in tables.into_iter().enumerate() {
            let module = module(&shared, own, words, output.as_deref());
            let module = module.with_context(|| format!("module {} from the top", index + 1))?;
            let name = module.name.clone().unwrap_or_default();
            ensure!(names.insert(name.clone()), "two modules are named {name}");
            modules.push(module);
        }
        ensure!(!modules.is_empty(), "it has no module");
        Ok(Self {
            modules,
            start,
            stop,
            is_listed: true,
        })
    }
}

fn module(shared: &Keys, mut own: Keys, words: &[OsString], output: Option<&Path>) -> Result<Args> {
    let (start, stop) = (text_of(&mut own, "start")?, text_of(&mut own, "stop")?);
    let own_output = text_of(&mut own, "output")?;
    let inherited = shared
        .iter()
        .filter(|(key, _)| *key == "meta" || !own.contains_key(*key));
    let mut options = Vec::new();
    for (key, value) in inherited.chain(&own) {
        ensure!(key != "config", "one file cannot name another");
        options.extend(to_options(key, value)?.into_iter().map(OsString::from));
    }
    let parsed = Options::try_parse_from(options.iter().chain(words)).map_err(|error| {
        let text = error.to_string();
        let complaint = text
            .lines()
            .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
        let words: Vec<_> = complaint.flat_map(str::split_whitespace).skip(1).collect();
        anyhow!(words.join(" "))
    });
    let mut args = parsed?.args;
    let name = args.name.as_deref().context("it has no name")?;
    let output = own_output
        .map(Into::into)
        .or(output.map(|path| with_suffix(path, name)));
    args.files.output = Some(output.context("it has no output")?);
    (args.run.start, args.run.stop) = (start, stop);
    Ok(args)
}

fn keys(table: Table) -> Result<Keys> {
    let (mut keys, command) = (Keys::new(), Options::command());
    for (key, value) in table {
        let name = key.to_lowercase().replace('_', "-");
        let name = name.trim_start_matches('-');
        // An alias and its option are one key.
        let option = command.get_arguments().find_map(|option| {
            let is_alias = option.get_all_aliases()?.contains(&name);
            option.get_long().filter(|_| is_alias)
        });
        let earlier = keys.insert(option.unwrap_or(name).into(), value);
        ensure!(earlier.is_none(), "{key} is given twice");
    }
    Ok(keys)
}

/// Either `[[module]]` with a name in each, or `[module.NAME]`.
fn module_tables(modules: Value) -> Result<Vec<Keys>> {
    let named: Vec<_> = match modules {
        Value::Table(tables) => tables
            .into_iter()
            .map(|(name, table)| (Some(name), table))
            .collect(),
        Value::Array(tables) => tables.into_iter().map(|table| (None, table)).collect(),
        other => vec![(None, other)],
    };
    let to_keys = |(name, table): (Option<String>, Value)| {
        let Value::Table(mut table) = table else {
            bail!("expected a [[module]] table for each device");
        };
        if let Some(name) = name {
            table.entry("name").or_insert(name.into());
        }
        keys(table)
    };
    named.into_iter().map(to_keys).collect()
}

fn text_of(keys: &mut Keys, key: &str) -> Result<Option<String>> {
    match keys.remove(key) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => bail!("{key}: expected text in quotes"),
    }
}

fn to_options(key: &str, value: &Value) -> Result<Vec<String>> {
    let scalar = |value: &Value| match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(format!("{number:?}")),
        Value::Boolean(truth) => Ok(truth.to_string()),
        Value::Datetime(time) => Ok(time.to_string()),
        _ => Err(anyhow!("{key}: expected one number or text")),
    };
    match (key, value) {
        ("meta", Value::Table(pairs)) => (pairs.iter())
            .map(|(name, value)| {
                ensure!(!name.contains('='), "meta: a key cannot have = in it");
                Ok(format!("--meta={name}={}", scalar(value)?))
            })
            .collect(),
        ("meta", Value::Array(pairs)) => pairs
            .iter()
            .map(|pair| Ok(format!("--meta={}", scalar(pair)?)))
            .collect(),
        (_, Value::Boolean(is_set)) => Ok(is_set.then(|| format!("--{key}")).into_iter().collect()),
        _ => Ok(vec![format!("--{key}={}", scalar(value)?)]),
    }
}

/// The command line after `ferry capture`, without `--config`.
fn other_options() -> Vec<OsString> {
    let mut words = std::env::args_os().skip(2);
    let mut others = Vec::new();
    while let Some(word) = words.next() {
        if word == "--config" {
            words.next();
        } else if !word.as_encoded_bytes().starts_with(b"--config=") {
            others.push(word);
        }
    }
    others
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(text: &str, words: &[&str]) -> Result<Plan> {
        let given = Options::parse_from([&["--config=x"], words].concat()).args;
        Plan::parse(
            text,
            &given,
            &words.iter().map(Into::into).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn a_module_overrides_the_top_and_the_command_line_both() {
        let text = "\u{feff}# Run 7\r\nLocal = '192.0.2.1'\r\nuc = true\ncount = 1\nsize = 0x40\n\
                    output = 'd/run.cap'\nstart = 'go'\nmeta = { beam = 7.0, site = 'a' }\n\n\
                    [module.left]\nsequence_bits = '7:0'\nstop = 'halt'\nmeta.site = 'b'\n\
                    [module.right]\nUC = false\nsize = '1k'\noutput = 'r'\ncount = 2";
        let plan = plan(text, &["--count", "5"]).unwrap();
        let [left, right] = &plan.modules[..] else {
            panic!()
        };
        let facts = |args: &Args| (args.frames.uc, args.frames.size, args.run.count);
        assert_eq!(
            [left, right].map(facts),
            [(true, Some(64), Some(5)), (false, Some(1024), Some(5))]
        );
        let outputs = [left, right].map(|args| args.files.output.clone().unwrap());
        assert_eq!(
            outputs,
            ["d/run-left.cap", "r"].map(std::path::PathBuf::from)
        );
        let hooks = [&plan.start, &plan.stop, &left.run.start, &left.run.stop];
        assert_eq!(
            hooks.map(Option::as_deref),
            [Some("go"), None, None, Some("halt")]
        );
        let meta: BTreeMap<_, _> = left.files.meta.iter().cloned().collect();
        assert_eq!([&meta["beam"], &meta["site"]], ["7.0", "b"]);
    }

    #[test]
    fn each_mistake_is_named() {
        const TOP: &str = "link-local = true\noutput = 'o'\n";
        for (text, words) in [
            ("", "[[module]]"),
            ("[module]\nname = 'a'", "[[module]]"),
            ("[[module]]\nsize = 1", "no name"),
            ("[[module]]\nname = '../a'", "letters and digits"),
            (
                "[[module]]\nname = 'a'\n[[module]]\nname = 'a'",
                "two modules",
            ),
            ("[module.a]\nsequence-bit = '7:0'", "sequence-bits"),
            ("[module.a]\nsequence-bits = 7:0", "line 4"),
            ("[module.a]\nslot_bits = 1\nslot-bits = 2", "twice"),
            ("[module.a]\npeer-ip = '::1'\npeer-gid = '::2'", "twice"),
            ("[module.a]\nsize = '1MB'", "1000000 or 1048576"),
        ] {
            let error = plan(&format!("{TOP}{text}"), &[]).err().unwrap();
            assert!(format!("{error:#}").contains(words), "{error:#}");
        }
    }
}
