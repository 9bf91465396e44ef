//! The report's charts, as SVG. They hold numbers and fixed words, and never a user's text.

use std::error::Error;
use std::ops::Range;

use maud::{Markup, PreEscaped};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::{Calibration, Night, short};
use crate::fit::LossPoint;
use crate::model::{CurvePoint, Summary};

const SIZE: (u32, u32) = (400, 260);
const FIRST: RGBColor = RGBColor(0x1f, 0x5f, 0xa8);
const SECOND: RGBColor = RGBColor(0xd9, 0x73, 0x0d);
const GRID: RGBColor = RGBColor(0xe6, 0xe8, 0xec);
const INK: RGBColor = RGBColor(0x55, 0x5d, 0x68);
const MOST_POINTS: usize = 200;
const BARS: usize = 40;
/// A curve is drawn where its band is at most this many times its usual width.
const MOST_WIDENING: f64 = 100.0;
/// The share of the residuals at each end that the histogram leaves out.
const TAIL: f64 = 0.001;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), Box<dyn Error>>;

/// Returns an axis range that covers `values` with a margin, and is never too narrow for ticks.
fn span(values: impl Iterator<Item = f64>) -> Option<Range<f64>> {
    let (low, high) =
        values.fold((f64::INFINITY, f64::NEG_INFINITY), |it, x| (it.0.min(x), it.1.max(x)));
    let size = low.abs().max(high.abs());
    let margin = if high - low > 1e-11 * size { 0.06 * (high - low) } else { 0.01 * size };
    let margin = if margin > 1e-100 { margin } else { 1.0 };
    (low <= high && (high - low + margin) < 1e100).then_some(low - margin..high + margin)
}

fn chart(
    [(x, x_name), (y, y_name)]: [(Range<f64>, &str); 2],
    draw: impl FnOnce(&mut Chart) -> Drawn,
) -> Option<Markup> {
    let mut svg = String::new();
    let whole = || -> Drawn {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        // Label the ticks with enough digits to tell them apart.
        let label = |range: &Range<f64>| {
            let digits =
                (range.start.abs().max(range.end.abs()) / (range.end - range.start)).log10() + 3.0;
            move |value: &f64| short(*value, digits as usize)
        };
        let (x_label, y_label) = (label(&x), label(&y));
        let mut builder = ChartBuilder::on(&area);
        builder.margin(10).margin_right(20).x_label_area_size(38).y_label_area_size(72);
        let mut chart = builder.build_cartesian_2d(x, y)?;
        (chart.configure_mesh().x_labels(5).y_labels(6).x_desc(x_name).y_desc(y_name))
            .x_label_formatter(&x_label)
            .y_label_formatter(&y_label)
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(GRID)
            .label_style(("sans-serif", 14).into_font().color(&INK))
            .draw()?;
        draw(&mut chart)?;
        Ok(area.present()?)
    };
    whole().ok()?;
    Some(PreEscaped(svg))
}

fn line(chart: &mut Chart, points: &[(f64, f64)], colour: RGBColor) -> Drawn {
    chart
        .draw_series(LineSeries::new(points.iter().copied(), colour.stroke_width(2)))
        .map_err(|it| it.to_string())?;
    let dots =
        points.iter().filter(|_| points.len() <= 30).map(|&at| Circle::new(at, 3, colour.filled()));
    chart.draw_series(dots).map_err(|it| it.to_string())?;
    Ok(())
}

pub fn loss_curve(history: &[LossPoint]) -> Option<Markup> {
    let series = |of: fn(&LossPoint) -> Option<f64>| {
        let all = Vec::from_iter(
            history.iter().filter_map(|it| Some((it.epochs, of(it).filter(|it| it.is_finite())?))),
        );
        Vec::from_iter(all.iter().rev().step_by(all.len().div_ceil(MOST_POINTS).max(1)).copied())
    };
    let (train, validation) = (series(|it| Some(it.train)), series(|it| it.validation));
    let losses = span(train.iter().chain(&validation).map(|it| it.1))?;
    chart([(0.0..1.04 * history.last()?.epochs, "epochs"), (losses, "loss")], |chart| {
        line(chart, &train, FIRST)?;
        line(chart, &validation, SECOND)
    })
}

/// Draws each night's validation loss. The axis is for the published ones, as one ruined night would flatten them.
pub fn nights(nights: &[Night]) -> Option<Markup> {
    let published = || nights.iter().filter(|it| it.is_published).map(|it| it.loss);
    let most = 2.0 * published().reduce(f64::max).unwrap_or(f64::INFINITY);
    let losses = span(nights.iter().map(|it| it.loss).filter(|&it| it <= most))
        .filter(|_| nights.len() > 1)?;
    let points = |is_published: bool| {
        let all = nights.iter().rev().zip(0..).filter(move |it| it.0.is_published == is_published);
        all.map(|(night, ago)| (-f64::from(ago), night.loss))
    };
    let ages = span([1.0 - nights.len() as f64, 0.0].into_iter())?;
    chart([(ages, "runs before this one"), (losses.clone(), "loss")], |chart| {
        line(chart, &Vec::from_iter(points(true)), FIRST)?;
        let (within, above): (Vec<_>, Vec<_>) = points(false).partition(|it| it.1 <= most);
        chart
            .draw_series(within.into_iter().map(|at| Circle::new(at, 4, SECOND.filled())))
            .map_err(|it| it.to_string())?;
        let marks =
            above.into_iter().map(|it| TriangleMarker::new((it.0, losses.end), 6, SECOND.filled()));
        chart.draw_series(marks).map_err(|it| it.to_string())?;
        Ok(())
    })
}

/// Draws the cross-validated loss of each strength, a standard error on each side, and the one that was chosen.
pub fn path(summary: &Summary) -> Option<Markup> {
    let (first, last) = summary.path.first().zip(summary.path.last())?;
    let (name, strength): (_, fn(f64, f64) -> f64) = if first.l1 == last.l1 {
        ("log₁₀ of l2", |_, l2| l2.log10())
    } else {
        ("log₁₀ of l1", |l1, _| l1.log10())
    };
    let points = Vec::from_iter(
        summary.path.iter().map(|it| (strength(it.l1, it.l2), it.loss, it.std_error)),
    );
    let chosen = summary.path.iter().find(|it| (it.l1, it.l2) == (summary.l1, summary.l2));
    chart(
        [
            (span(points.iter().map(|it| it.0))?, name),
            (span(points.iter().flat_map(|it| [it.1 - it.2, it.1 + it.2]))?, "loss"),
        ],
        |chart| {
            banded(chart, &points)?;
            chart
                .draw_series(
                    chosen.map(|it| {
                        Circle::new((strength(it.l1, it.l2), it.loss), 5, SECOND.filled())
                    }),
                )
                .map_err(|it| it.to_string())?;
            Ok(())
        },
    )
}

/// Draws a spline with its 95% band. It leaves out any stretch that has so few rows that its band would flatten the rest.
pub fn curve(curve: &[CurvePoint]) -> Option<Markup> {
    let mut errors = Vec::from_iter(curve.iter().map(|it| it.std_error.unwrap_or(0.0)));
    errors.sort_by(f64::total_cmp);
    let widest = MOST_WIDENING * errors.get(errors.len() / 2)?;
    let is_known = |it: &CurvePoint| it.std_error.is_none_or(|it| it <= widest);
    let shown = curve.split(|it| !is_known(it)).max_by_key(|it| it.len())?;
    let points = Vec::from_iter(
        shown.iter().map(|it| (it.x, it.effect, 1.96 * it.std_error.unwrap_or(0.0))),
    );
    let effects = span(points.iter().flat_map(|it| [it.1 - it.2, it.1 + it.2]))?;
    chart([(span(points.iter().map(|it| it.0))?, "value"), (effects, "effect")], |chart| {
        banded(chart, &points)
    })
}

/// Draws a line through points, each of which has the half width of a band about it.
fn banded(chart: &mut Chart, points: &[(f64, f64, f64)]) -> Drawn {
    let outline = points
        .iter()
        .map(|it| (it.0, it.1 + it.2))
        .chain(points.iter().rev().map(|it| (it.0, it.1 - it.2)));
    chart
        .draw_series([Polygon::new(Vec::from_iter(outline), FIRST.mix(0.18))])
        .map_err(|it| it.to_string())?;
    line(chart, &Vec::from_iter(points.iter().map(|it| (it.0, it.1))), FIRST)
}

pub fn deciles(calibration: &Calibration, is_of_rates: bool) -> Option<Markup> {
    let groups = calibration.by_prediction.quantile_groups(10).into_iter().filter(|it| it[0] > 0.0);
    let points = Vec::from_iter(
        groups.map(|[weight, predicted, actual]| (predicted / weight, actual / weight)),
    );
    let range = span(points.iter().flat_map(|it| [it.0, it.1]))?;
    let names = if is_of_rates {
        ["predicted rate", "actual rate"]
    } else {
        ["mean prediction", "mean target"]
    };
    chart(names.map(|name| (range.clone(), name)), |chart| {
        let diagonal = [range.start, range.end].map(|it| (it, it));
        chart.draw_series(LineSeries::new(diagonal, INK.mix(0.5))).map_err(|it| it.to_string())?;
        line(chart, &points, FIRST)
    })
}

pub fn residuals(calibration: &Calibration, name: &str) -> Option<Markup> {
    let ((low, high), shares) = calibration.by_residual.histogram(BARS, TAIL)?;
    let (width, tallest) =
        ((high - low) / BARS as f64, shares.iter().copied().fold(1e-9, f64::max));
    chart([(span([low, high].into_iter())?, name), (0.0..105.0 * tallest, "% of rows")], |chart| {
        let bar = |(at, share): (usize, &f64)| {
            let from = low + at as f64 * width;
            Rectangle::new([(from, 0.0), (from + 0.9 * width, 100.0 * share)], FIRST.filled())
        };
        chart.draw_series(shares.iter().enumerate().map(bar)).map_err(|it| it.to_string())?;
        Ok(())
    })
}
