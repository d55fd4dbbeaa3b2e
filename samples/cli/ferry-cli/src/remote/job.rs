// SPDX-License-Identifier: GPL-2.0

//! The steps of one run: those that are known beforehand, and those that come through a pipe.

use std::fs::File;
use std::io::BufReader;

use anyhow::{ensure, Result};
use ferry::Rights;

use super::args::CommonArgs;
use super::files::{open_input, Rehearsal};
use super::scope::Scope;
use super::script::Script;
use super::step::{Action, Step};

pub struct Job {
    /// Each with the name of its line, if it has one.
    known: Vec<(Option<String>, Step)>,
    /// What has not been read yet, and whether that is a regular file.
    script: Option<(Script<BufReader<File>>, bool)>,
    may_change: bool,
    force: bool,
}

impl Job {
    /// It is `step` unless there is a script. Without `may_change`, it only reads.
    pub fn new(args: &CommonArgs, step: Step, may_change: bool) -> Result<Self> {
        let mut job = Self {
            known: Vec::new(),
            script: None,
            may_change,
            force: args.force,
        };
        let Some(path) = &args.script else {
            job.known.push((None, step));
            return Ok(job);
        };
        let path = super::named(path);
        let (file, length) = open_input(path.as_deref())?;
        let name = path.as_deref().unwrap_or("standard input".as_ref());
        let name = name.display().to_string();
        let script = Script::new(BufReader::new(file), name, args.rkey, args.word());
        job.script = Some((script, length.is_some()));
        if path.is_some() || !args.route.has_record_in_input() {
            job.read_ahead()?;
        }
        Ok(job)
    }

    /// Reads all of a script that is a regular file.
    pub fn read_ahead(&mut self) -> Result<()> {
        if let Some((mut script, _)) = self.script.take_if(|(_, is_file)| *is_file) {
            while let Some((origin, step)) = script.next_step()? {
                self.known.push((Some(origin), step));
            }
        }
        Ok(())
    }

    pub fn may_save(&self) -> bool {
        let saves = |(_, step): &(_, Step)| matches!(step.action, Action::Save(..));
        self.script.is_some() || self.known.iter().any(saves)
    }

    pub fn only_writes(&self) -> bool {
        let fetches = Rights::REMOTE_READ | Rights::REMOTE_ATOMIC;
        self.script.is_none()
            && !self
                .known
                .iter()
                .any(|(_, step)| step.action.needs(fetches))
    }

    /// Refuses the first known step that is bound to fail.
    pub fn check(&self, scope: &Scope) -> Result<()> {
        let mut files = Rehearsal::new(self.force);
        self.known.iter().try_for_each(|(origin, step)| {
            from(origin.as_deref(), self.check_step(step, scope, &mut files))
        })
    }

    /// Takes the steps in order, up to the first failure.
    pub fn run(mut self, scope: &Scope, mut take: impl FnMut(&Step) -> Result<()>) -> Result<()> {
        for (origin, step) in &self.known {
            from(origin.as_deref(), take(step))?;
        }
        if let Some((mut script, _)) = self.script.take() {
            while let Some((origin, step)) = script.next_step()? {
                let checked = self.check_step(&step, scope, &mut Rehearsal::new(self.force));
                from(Some(&origin), checked.and_then(|()| take(&step)))?;
            }
        }
        Ok(())
    }

    fn check_step(&self, step: &Step, scope: &Scope, files: &mut Rehearsal) -> Result<()> {
        let changes = Rights::REMOTE_WRITE | Rights::REMOTE_ATOMIC;
        ensure!(
            self.may_change || !step.action.needs(changes),
            "`ferry read` changes nothing; run this script with `ferry write`"
        );
        scope.locate(step, files.check(&step.action)?).map(drop)
    }
}

fn from(origin: Option<&str>, result: Result<()>) -> Result<()> {
    result.map_err(|error| match origin {
        Some(origin) => error.context(origin.to_owned()),
        None => error,
    })
}
