// SPDX-License-Identifier: GPL-2.0

//! `ferry generate`, which packaging runs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash", "ferry"),
    (Shell::Zsh, "zsh", "_ferry"),
    (Shell::Fish, "fish", "ferry.fish"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Gets the directories man1, bash, zsh and fish
    dir: PathBuf,
}

pub fn run(args: &Args, command: &clap::Command) -> Result<()> {
    let mut command = without_hidden(command);
    let pages = make_dir(&args.dir, "man1")?;
    clap_mangen::generate_to(command.clone(), &pages)
        .with_context(|| format!("cannot write in {}", pages.display()))?;

    for (shell, dir, name) in COMPLETIONS {
        // Through memory, because clap_complete panics when a write fails.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "ferry", &mut script);
        let path = make_dir(&args.dir, dir)?.join(name);
        fs::write(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// clap_complete offers hidden subcommands too, and clap cannot remove one.
fn without_hidden(command: &clap::Command) -> clap::Command {
    clap::Command::new("ferry")
        .version(env!("CARGO_PKG_VERSION"))
        .about(command.get_about().cloned().unwrap_or_default())
        .long_about(command.get_long_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()))
}

fn make_dir(parent: &Path, name: &str) -> Result<PathBuf> {
    let dir = parent.join(name);
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    Ok(dir)
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn each_visible_subcommand_gets_a_page_and_completions() {
        let dir = std::env::temp_dir().join(format!("ferry-generate-{}", std::process::id()));
        let command = crate::Command::command();
        run(&Args { dir: dir.clone() }, &command).unwrap();
        let read = |name: &str| fs::read_to_string(dir.join(name)).unwrap();

        for sub in command.get_subcommands() {
            let (name, shown) = (sub.get_name(), !sub.is_hide_set());
            assert_eq!(dir.join(format!("man1/ferry-{name}.1")).exists(), shown);
            assert_eq!(read("man1/ferry.1").contains(&format!("-{name}(1)")), shown);
            for script in ["bash/ferry", "zsh/_ferry", "fish/ferry.fish"] {
                assert_eq!(read(script).contains(name), shown, "{name} in {script}");
            }
        }
        assert!(read("man1/ferry-listen.1").contains(r"\-\-echo"));

        let file = dir.join("bash/ferry");
        let error = run(&Args { dir: file }, &command).unwrap_err();
        assert!(error.to_string().starts_with("cannot make"));
        fs::remove_dir_all(dir).unwrap();
    }
}
