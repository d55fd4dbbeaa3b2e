// SPDX-License-Identifier: GPL-2.0

//! Medians and spreads: for the terminal, for the manual and as JSON.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;

use anyhow::Result;
use serde_json::{json, Value};
use tabwriter::TabWriter;

use crate::clock::Clock;
use crate::contender::Contender;
use crate::rows::{Row, Unit};

/// By a row's name, the figures of each of [`Row::contenders`]. One that dropped out has none.
pub type Figures = BTreeMap<String, Vec<Vec<f64>>>;

/// One contender's figures, in rising order. There is at least one.
pub struct Samples {
    pub contender: Contender,
    sorted: Vec<f64>,
}

pub struct Outcome {
    pub row: &'static Row,
    pub unit: Unit,
    pub ferry: Samples,
    pub peer: Samples,
    /// The peers that did worse, where they are other drivers and not just other flags.
    others: Vec<Samples>,
}

const HEADINGS: [&str; 7] = [
    "Row", "Settings", "Unit", "Ferry", "Peer", "Ratio", "Against",
];

pub struct Report {
    pub outcomes: Vec<Outcome>,
    /// 0 if there was only the round that checks contents.
    pub rounds: u32,
    pub clock: Clock,
}

impl Samples {
    pub fn new(contender: Contender, mut figures: Vec<f64>) -> Option<Self> {
        figures.sort_by(f64::total_cmp);
        (!figures.is_empty()).then_some(Self {
            contender,
            sorted: figures,
        })
    }

    pub fn best_first(mut all: Vec<Self>, unit: Unit) -> Vec<Self> {
        all.sort_by(|a, b| a.median().total_cmp(&b.median()));
        if !unit.lower_is_better() {
            all.reverse();
        }
        all
    }

    pub fn median(&self) -> f64 {
        let count = self.sorted.len();
        (self.sorted[(count - 1) / 2] + self.sorted[count / 2]) / 2.0
    }
}

/// Three significant digits, with commas between the thousands.
fn rounded(figure: f64) -> String {
    if figure < 99.95 {
        return format!("{figure:.*}", 1 + usize::from(figure < 9.995));
    }
    let step = 10f64.powf((figure.log10().floor() - 2.0).max(0.0));
    let mut digits = format!("{:.0}", (figure / step).round() * step);
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = rounded(self.median());
        f.pad(&match self.sorted[..] {
            [least, .., most] => format!("{median} ({} to {})", rounded(least), rounded(most)),
            _ => median,
        })
    }
}

impl Outcome {
    pub fn new(row: &'static Row, clock: Clock, figures: &Figures) -> Option<Self> {
        let all = row.contenders(clock).zip(figures.get(row.name)?);
        let mut all = all.map(|(contender, figures)| Samples::new(contender, figures.clone()));
        let (ferry, unit) = (all.next()??, row.unit(clock));
        let mut peers = Samples::best_first(all.flatten().collect(), unit).into_iter();
        let peer = peers.next()?;
        let others = peers.filter(|other| matches!(other.contender, Contender::Fio(..)));
        Some(Self {
            row,
            unit,
            ferry,
            peer,
            others: others.collect(),
        })
    }

    pub fn ratio(&self) -> f64 {
        self.ferry.median() / self.peer.median()
    }

    fn cells(&self, code: &str) -> [String; 7] {
        let settings = if self.row.ferry.is_tuned() {
            "tuned"
        } else {
            "default"
        };
        let mut against = format!("{code}{}{code}", self.peer.contender);
        for other in &self.others {
            let (name, median) = (other.contender, rounded(other.median()));
            against += &format!("; {code}{name}{code} has {median}");
        }
        [
            format!("{code}{}{code}", self.row.name),
            settings.into(),
            self.unit.name().into(),
            self.ferry.to_string(),
            self.peer.to_string(),
            format!("{:.2}", self.ratio()),
            against,
        ]
    }
}

impl Report {
    pub fn basis(&self) -> String {
        match (self.rounds, self.clock) {
            (0, _) => "QUICK MODE: one short run that checks contents, and no measurement".into(),
            (rounds, Clock::Counted) => format!("Medians of up to {rounds} counted runs"),
            (rounds, Clock::Wall) => format!("Medians of {rounds} runs by the wall clock"),
        }
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        let rows = self.outcomes.iter().map(|outcome| {
            let mut row = json!({
                "name": outcome.row.name,
                "unit": outcome.unit.name(),
                "ferry": outcome.ferry.median(),
                "peer": outcome.peer.median(),
                "ratio": outcome.ratio(),
            });
            if outcome.row.ferry.is_tuned() {
                row["tuned"] = true.into();
            }
            if self.rounds == 0 {
                row["quick"] = true.into();
            }
            row
        });
        Ok(serde_json::to_string_pretty(&rows.collect::<Value>())? + "\n")
    }

    pub fn to_rst(&self) -> String {
        let mut table = format!(".. csv-table:: {}\n", self.basis());
        table += "   :delim: |\n   :header-rows: 1\n\n";
        for row in self.rows("``") {
            table += &format!("   {}\n", row.join(" | "));
        }
        table
    }

    pub fn to_text(&self) -> Result<String> {
        let mut table = TabWriter::new(Vec::new());
        writeln!(
            table,
            "\n{}. (Least to most); ratio = Ferry / peer\n",
            self.basis()
        )?;
        for row in self.rows("") {
            writeln!(table, "{}", row.join("\t"))?;
        }
        Ok(String::from_utf8(table.into_inner()?)?)
    }

    /// With `code` around names and commands.
    fn rows(&self, code: &str) -> Vec<[String; 7]> {
        let rows = self.outcomes.iter().map(|outcome| outcome.cells(code));
        [HEADINGS.map(String::from)]
            .into_iter()
            .chain(rows)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_peer_is_chosen_by_median_not_by_its_best_run() {
        let best = |unit| {
            let peers = [vec![90.0, 1.0, 2.0], vec![6.0, 4.0]];
            let peers = peers.map(|figures| Samples::new(Contender::Ucmatose, figures).unwrap());
            Samples::best_first(peers.into(), unit)[0].to_string()
        };
        assert_eq!(best(Unit::PerSecond), "5.00 (4.00 to 6.00)");
        assert_eq!(best(Unit::MeanMicros), "2.00 (1.00 to 90.0)");
    }

    #[test]
    fn figures_keep_three_digits() {
        let figures = [0.456, 99.96, 442.4, 999.6, 20_449.0, 1_234_567.0].map(rounded);
        assert_eq!(
            figures,
            ["0.46", "100", "442", "1,000", "20,400", "1,230,000"]
        );
    }
}
