// SPDX-License-Identifier: GPL-2.0

//! The ratios as an SVG image, with a bar for each row.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::report::{Outcome, Report};

const DEFAULT: RGBColor = RGBColor(0x09, 0x69, 0xda);
const TUNED: RGBColor = RGBColor(0xaf, 0xb8, 0xc1);
const FONT: (&str, u32) = ("sans-serif", 16);

pub fn draw(report: &Report) -> Result<String> {
    let mut svg = String::new();
    let height = 100 + 26 * report.outcomes.len() as u32;
    plot(SVGBackend::with_string(&mut svg, (880, height)), report)?;
    Ok(svg + "<!-- SPDX-License-Identifier: GPL-2.0 -->\n")
}

fn plot(backend: SVGBackend, report: &Report) -> Result<()> {
    let outcomes: Vec<_> = report.outcomes.iter().rev().collect();
    let longest = outcomes.iter().map(|each| each.ratio()).fold(1.0, f64::max);
    let (area, top) = (backend.into_drawing_area(), outcomes.len() as f64 - 0.5);
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("Ferry over its peer, on software adapters", (FONT.0, 22))
        .margin(12)
        .x_label_area_size(44)
        .y_label_area_size(300)
        .build_cartesian_2d(0.0..1.4 * longest, -0.5..top)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .y_labels(outcomes.len())
        .y_label_formatter(&|&y| {
            outcomes
                .get(y as usize)
                .map_or("", |each| each.row.title)
                .into()
        })
        .x_desc(report.basis())
        .label_style(FONT)
        .draw()?;

    let beside = FONT
        .into_text_style(&area)
        .pos(Pos::new(HPos::Left, VPos::Center));
    for (outcome, y) in outcomes.iter().zip((0..).map(f64::from)) {
        let colour = if outcome.row.ferry.is_tuned() {
            TUNED
        } else {
            DEFAULT
        };
        let corners = [(0.0, y - 0.35), (outcome.ratio(), y + 0.35)];
        chart.draw_series([Rectangle::new(corners, colour.filled())])?;
        let place = (outcome.ratio().max(1.0) + 0.02 * longest, y);
        chart.draw_series([Text::new(label(outcome), place, &beside)])?;
    }
    chart.draw_series([PathElement::new([(1.0, -0.5), (1.0, top)], BLACK)])?;
    Ok(area.present()?)
}

fn label(outcome: &Outcome) -> String {
    let tuned = if outcome.row.ferry.is_tuned() {
        ", tuned"
    } else {
        ""
    };
    format!("{:.2}× in {}{tuned}", outcome.ratio(), outcome.unit.name())
}
