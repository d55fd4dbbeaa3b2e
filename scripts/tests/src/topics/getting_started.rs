// SPDX-License-Identifier: GPL-2.0

//! The `console` blocks of `Documentation/getting-started.rst`, typed into one shell.

use std::fs;
use std::io::{BufRead, BufReader, Write};

use crate::fixture::*;

tests![its_commands_print_what_it_shows on Stock];

const PAGE_PATH: &str = "/src/Documentation/getting-started.rst";
const STATUS: &str = "exit status of the command: ";

/// Each command, with the lines under it.
fn session(page: &str) -> Vec<(&str, String)> {
    let mut steps: Vec<(&str, String)> = Vec::new();
    for block in page.split(".. code-block:: console\n\n").skip(1) {
        for line in block.lines().map_while(|line| line.strip_prefix("   ")) {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command, String::new())),
                None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
            }
        }
    }
    steps
}

/// In `shown`, three dots stand for any text.
fn is_like(shown: &str, text: &str) -> bool {
    let Some((start, later)) = shown.split_once("...") else {
        return shown == text;
    };
    text.strip_prefix(start).is_some_and(|rest| {
        let mut tails = rest.char_indices().map(|(at, _)| &rest[at..]);
        tails.any(|tail| is_like(later, tail))
    })
}

fn its_commands_print_what_it_shows() {
    let page = fs::read_to_string(PAGE_PATH).unwrap();
    let steps = session(&page);
    assert!(!steps.is_empty() && steps.len() == page.matches(" $ ").count());

    let mut shell = start("bash -o pipefail");
    let mut keyboard = shell.stdin.take().unwrap();
    let mut screen = BufReader::new(shell.stdout.take().unwrap()).lines();
    writeln!(keyboard, "exec 2>&1").unwrap();
    for (command, shown) in steps {
        writeln!(keyboard, "{{ {command}\n}} </dev/null; echo {STATUS}$?").unwrap();
        // As a reader would, wait for a command in the background to print its lines.
        let awaited = usize::from(command.ends_with('&')) * shown.lines().count();
        let (mut status, mut text) = (None, String::new());
        while status.is_none() || text.lines().count() < awaited {
            let line = screen.next().expect(command).unwrap();
            match line.strip_prefix(STATUS) {
                Some(code) => status = Some(code.to_string()),
                None => text += &format!("{line}\n"),
            }
        }
        assert_eq!(status.unwrap(), "0", "`{command}` printed:\n{text}");
        assert!(is_like(&shown, &text), "`{command}` printed:\n{text}");
    }
    drop(keyboard);
    Ended::of(shell).succeeded();
}
