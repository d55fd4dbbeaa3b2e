// SPDX-License-Identifier: GPL-2.0

//! Carries out steps. Each has ended before the next begins.

use std::fs::File;
use std::thread;

use anyhow::{ensure, Context, Result};
use ferry::{Op, Rights};

use super::files::{open_input, Sink};
use super::scope::{Scope, Span};
use super::step::{Action, Step, Word};
use super::transfer::Transfer;
use crate::output;
use crate::stdio::Output;

pub struct Runner<'a> {
    pub transfer: Transfer<'a>,
    pub scope: &'a Scope,
    pub output: Output,
    pub force: bool,
    pub is_iwarp: bool,
}

impl Runner<'_> {
    pub fn take(&mut self, step: &Step) -> Result<()> {
        let input = match &step.action {
            Action::Sleep(time) => {
                thread::sleep(*time);
                return Ok(());
            }
            Action::Load(path) => Some(open_input(path.as_deref())?),
            _ => None,
        };
        let input_length = input.as_ref().and_then(|(_, length)| *length);
        let span = self.scope.locate(step, input_length)?;
        let span = span.context("the peer's record is missing")?;

        self.transfer.done = 0;
        let earlier = self
            .operate(step, &span, input.map(|(file, _)| file))
            .with_context(|| self.describe_failure(&step.action, &span))?;
        let Some(earlier) = earlier else {
            return Ok(());
        };
        let address = span.remote.address;
        self.show(Word::ATOMIC, address, earlier)?;
        if let Action::CompareSwap(old, _) = step.action {
            ensure!(
                earlier == old,
                "compare-swap at {address:#x} stored nothing: the word is {earlier:#x}, and not \
                 {old:#x}"
            );
        }
        Ok(())
    }

    /// Returns what an atomic has found.
    fn operate(&mut self, step: &Step, span: &Span, input: Option<File>) -> Result<Option<u64>> {
        let start = span.remote;
        match (&step.action, input) {
            (&Action::Show(word, count), _) => {
                for _ in 0..count {
                    let at = start.at(self.transfer.done);
                    let value = self.transfer.fetch(word, |landing| Op::read(landing, at))?;
                    self.show(word, at.address, value)?;
                }
            }
            (Action::Set(word, values), _) => {
                for (index, &value) in values.iter().enumerate() {
                    let immediate = step.immediate.filter(|_| index + 1 == values.len());
                    let at = start.at(self.transfer.done);
                    self.transfer.store(&word.encode(value)?, at, immediate)?;
                }
            }
            (Action::Save(_, path), _) => {
                let mut sink = Sink::open(path.as_deref(), self.force)?;
                let length = span.length.unwrap_or(0);
                self.transfer.save(start, length, &mut sink)?;
                sink.finish()?;
            }
            (_, Some(input)) => {
                self.transfer.load(input, span, step.immediate)?;
                if self.transfer.done == 0 {
                    output::note("warning: the input is empty");
                }
            }
            (&Action::ReadDirect(length), _) => self.transfer.read_direct(start, length)?,
            (&Action::WriteDirect(length), _) => {
                self.transfer.write_direct(start, length, step.immediate)?;
            }
            (&Action::FetchAdd(amount), _) => {
                let op = |landing| Op::fetch_add(landing, start, amount);
                return self.transfer.fetch(Word::ATOMIC, op).map(Some);
            }
            (&Action::CompareSwap(old, new), _) => {
                let op = |landing| Op::compare_swap(landing, start, old, new);
                return self.transfer.fetch(Word::ATOMIC, op).map(Some);
            }
            (Action::Load(_) | Action::Sleep(_), None) => {}
        }
        Ok(None)
    }

    fn show(&self, word: Word, address: u64, value: u64) -> Result<()> {
        self.output.write(word.show(address, value).as_bytes())
    }

    fn describe_failure(&self, action: &Action, span: &Span) -> String {
        let (name, _) = action.operation().unwrap_or_default();
        let (done, rkey) = (self.transfer.done, span.remote.rkey);
        let address = span.remote.at(done).address;
        let total = span.length.filter(|length| *length >= done);
        let total = total.map(|length| format!(" of {length}"));
        let doubt = match (self.is_iwarp, action) {
            (true, Action::Load(_)) if done > 0 => {
                " (on iWARP fewer may have arrived, and a wrong key or range ends the connection)"
            }
            (true, _) => " (on iWARP a wrong key or range ends the connection)",
            (false, _) => "",
        };
        let failure = format!("{name} at {address:#x} with rkey {rkey:#x} failed");
        match action.needs(Rights::REMOTE_ATOMIC) {
            true => failure,
            false => format!(
                "{failure} after {done}{} bytes{doubt}",
                total.unwrap_or_default()
            ),
        }
    }
}
