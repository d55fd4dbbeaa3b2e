// SPDX-License-Identifier: GPL-2.0

//! The comparison as an SVG image: for each row a pair of bars, on a scale of its own from 0.

use crate::report::{rounded, Outcome, Report};

const WIDTH: u32 = 880;
const MARGIN: u32 = 20;
const BARS_LEFT: u32 = 260;
const LONGEST_BAR: f64 = 300.0;
const ROW_HEIGHT: u32 = 44;
const HEADING_HEIGHT: u32 = 34;
const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";
const FERRY: &str = "#0969da";
const PEER: &str = "#afb8c1";

struct Canvas {
    elements: String,
    top: u32,
}

pub fn draw(report: &Report) -> String {
    let mut canvas = Canvas {
        elements: String::new(),
        top: 0,
    };
    canvas.heading(
        17,
        "Ferry beside its peers, on soft RoCE in a virtual machine",
    );
    for (lower_is_better, heading) in [(false, "Longer is better"), (true, "Shorter is better")] {
        let is_here = |each: &&Outcome| each.row.unit.lower_is_better() == lower_is_better;
        let outcomes: Vec<_> = report.outcomes.iter().filter(is_here).collect();
        if !outcomes.is_empty() {
            canvas.heading(13, heading);
            canvas.right(-8, FAINT, "Ferry / peer");
            outcomes.iter().for_each(|outcome| canvas.row(outcome));
        }
    }
    for note in [
        "* The paced wire packs waiting messages into one SEND, so it wins by sending fewer packets.",
        &format!("{}. No figure here is from an adapter.", report.basis()),
    ] {
        canvas.top += 18;
        canvas.text(MARGIN, 6, 12, FAINT, "", note);
    }
    let (height, elements) = (canvas.top + MARGIN, canvas.elements);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' \
         viewBox='0 0 {WIDTH} {height}' font-family='Helvetica, Arial, sans-serif'>\n\
         <!-- SPDX-License-Identifier: GPL-2.0 -->\n\
         <rect width='{WIDTH}' height='{height}' fill='#ffffff'/>\n{elements}</svg>\n"
    )
}

impl Canvas {
    fn heading(&mut self, size: u32, words: &str) {
        self.top += HEADING_HEIGHT;
        self.text(MARGIN, -8, size, INK, " font-weight='bold'", words);
    }

    fn row(&mut self, outcome: &Outcome) {
        let Outcome { row, ferry, peer } = outcome;
        self.rectangle(MARGIN, 0, WIDTH - 2 * MARGIN, 1, "#d8dee4");
        self.text(MARGIN, 19, 13, INK, "", row.title);
        self.text(MARGIN, 35, 11, FAINT, "", row.name);
        let scale = LONGEST_BAR / ferry.median().max(peer.median());
        let against = peer.contender.to_string();
        // The flags are in the table.
        let program = against.split(" -").next().unwrap_or_default();
        for (samples, down, colour, who) in [(ferry, 7, FERRY, "Ferry"), (peer, 23, PEER, program)]
        {
            let length = (samples.median() * scale).round().max(1.0) as u32;
            self.rectangle(BARS_LEFT, down, length, 14, colour);
            let (figure, unit) = (rounded(samples.median()), row.unit.name());
            let label = format!("{who}: {figure} {}", unit.replace("us", "µs"));
            self.text(BARS_LEFT + length + 6, down + 11, 12, INK, "", &label);
        }
        self.right(27, INK, &format!("{:.2}×", outcome.ratio()));
        self.top += ROW_HEIGHT;
    }

    fn right(&mut self, down: i32, colour: &str, words: &str) {
        self.text(
            WIDTH - MARGIN,
            down,
            13,
            colour,
            " text-anchor='end'",
            words,
        );
    }

    fn rectangle(&mut self, x: u32, down: i32, width: u32, height: u32, colour: &str) {
        let y = self.top.saturating_add_signed(down);
        self.elements +=
            &format!("<rect x='{x}' y='{y}' width='{width}' height='{height}' fill='{colour}'/>\n");
    }

    fn text(&mut self, x: u32, down: i32, size: u32, colour: &str, more: &str, words: &str) {
        let y = self.top.saturating_add_signed(down);
        let words = words.replace('&', "&amp;").replace('<', "&lt;");
        self.elements += &format!(
            "<text x='{x}' y='{y}' font-size='{size}' fill='{colour}'{more}>{words}</text>\n"
        );
    }
}
