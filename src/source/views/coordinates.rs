//! The coordinates along the joined axis. They put the parts in order, and are laid end to end.

use serde::{Deserialize, Serialize};

use super::clock::{Clock, Point, TimeScale};
use super::meeting::is_file_number;
use super::numbering::FILE_NUMBER;
use super::part_spacings::PartSpacings;
use super::ticks::{self, SHARE_OF_STEP, Ticks};
use crate::array::Value;
use crate::error::{Error, Result};
use crate::source::description::axes::Attributes;
use crate::source::input::OpenArray;
use crate::source::{ArrayLabels, AxisVariable, Source};

/// Every rank gets the joined values, so their number has a limit.
pub(super) const MOST_JOINED: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::source) struct JoinedAxis {
    /// Its own coordinate bears this name.
    pub name: Option<String>,
    pub coordinates: Vec<(String, Attributes, Ticks)>,
    /// The coordinates along this axis and others that all parts have. They stay in their files.
    pub spanning: Vec<String>,
    /// The coordinates of other axes that come from a pixel's size which not all parts have.
    pub unlike_spacings: Vec<String>,
    /// What has been left out, and why.
    pub warnings: Vec<String>,
}

/// What the parts so far have along the joined axis.
pub(super) struct Coordinates {
    name: Option<String>,
    is_stacked: bool,
    columns: Vec<JoinedCoordinate>,
    spanning: Vec<(Vec<usize>, AxisVariable)>,
    spacings: PartSpacings,
    len: usize,
    warnings: Vec<String>,
}

/// One coordinate, which every part has.
struct JoinedCoordinate {
    name: String,
    /// It is the axis's own.
    is_own: bool,
    pieces: Vec<Piece>,
}

/// One part's share of a column.
struct Piece {
    attributes: Attributes,
    clock: Clock,
    /// Empty once there are too many.
    values: Ticks,
    /// `None` if it has no numbers.
    extent: Option<CoordinateExtent>,
}

#[derive(Clone, Copy)]
struct CoordinateExtent {
    first: Point,
    last: Point,
    low: Point,
    high: Point,
    rises: bool,
    falls: bool,
    /// The least distance between neighbours.
    step: f64,
    /// How far rounding may have moved a value.
    slack: f64,
}

/// A part that is stacked has single values in place of an axis.
fn along_joined_axis(
    labels: &ArrayLabels,
    is_stacked: bool,
) -> impl Iterator<Item = &AxisVariable> {
    let axes: &[usize] = if is_stacked { &[] } else { &[0] };
    let along = labels.coordinates.iter().filter(move |it| it.0 == axes);
    along.map(|(_, it)| it).filter(|it| !it.is_from_pixel_size())
}

impl Coordinates {
    /// For a series whose first part is this one, which must then be added like the others.
    pub(super) fn like(first: &OpenArray, is_stacked: bool) -> Self {
        let labels = first.description().labels();
        let name = if is_stacked { None } else { labels.placing_name(0).cloned() };
        let column = |it: &AxisVariable| {
            let is_own = name.as_ref() == Some(&it.name) && !is_file_number(it);
            JoinedCoordinate { name: it.name.clone(), is_own, pieces: Vec::new() }
        };
        let columns = along_joined_axis(labels, is_stacked).map(column).collect();
        let spans = |(axes, _): &&(Vec<usize>, _)| !is_stacked && axes.len() > 1 && axes[0] == 0;
        let spanning = labels.coordinates.iter().filter(spans).cloned().collect();
        let spacings = PartSpacings::like(labels, is_stacked);
        Self { name, is_stacked, columns, spanning, spacings, len: 0, warnings: Vec::new() }
    }

    /// It reads the part's labels only while there is anything to continue. If `is_strict`, it is an
    /// error that the axis's own coordinate cannot be.
    pub(super) fn add(
        &mut self,
        (part, is_stacked): (&OpenArray, bool),
        is_strict: bool,
    ) -> Result<()> {
        let len = if is_stacked { 1 } else { part.info.shape[0] };
        self.len = self.len.saturating_add(len);
        self.warnings.extend(self.spacings.add(part));
        if self.columns.is_empty() && self.spanning.is_empty() {
            return Ok(());
        }
        let (labels, path) = (part.description().labels(), &part.info.path);
        for mut column in std::mem::take(&mut self.columns) {
            let found = match column.is_own {
                _ if is_stacked != self.is_stacked => None,
                true => labels.placing_coordinate(0),
                false => {
                    along_joined_axis(labels, self.is_stacked).find(|it| it.name == column.name)
                }
            };
            let lacking = || Err(Error::input("it has none"));
            match found.map_or_else(lacking, |it| column.add(it, len, self.len <= MOST_JOINED)) {
                Ok(()) => self.columns.push(column),
                Err(error) if is_strict && column.is_own && found.is_some() => return Err(error),
                Err(error) => self.warnings.push(format!(
                    "ignoring the coordinate '{}' because of {path}: {error}",
                    column.name
                )),
            }
        }
        self.spanning.retain(|(axes, first)| {
            let is_alike = |(own, it): &(_, AxisVariable)| {
                (own, &it.name, &it.attributes) == (axes, &first.name, &first.attributes)
            };
            !is_stacked && labels.coordinates.iter().any(is_alike)
        });
        Ok(())
    }

    /// The order of the parts, if a coordinate gives one. `name` names a part.
    pub(super) fn order(&mut self, name: impl Fn(usize) -> String) -> Result<Option<Vec<usize>>> {
        if self.is_stacked {
            self.choose_time();
        }
        let Some(column) = self.columns.iter().find(|it| it.is_own && !it.is_local()) else {
            return Ok(None);
        };
        let order = column.order().map_err(|[a, b]| {
            Error::input(format!(
                "its parts {} and {} overlap along '{}'",
                name(a),
                name(b),
                column.name
            ))
        })?;
        Ok(Some(order))
    }

    /// Of the single values of stacked parts, a time that differs between them names the new axis.
    fn choose_time(&mut self) {
        let times =
            || self.columns.iter().enumerate().filter(|(_, it)| it.is_dated() && it.varies());
        if let Some((at, _)) = times().find(|(_, it)| it.order().is_ok()).or(times().next()) {
            (self.columns[at].is_own, self.name) = (true, Some(self.columns[at].name.clone()));
        }
    }

    /// `lens` and `numbers`, which are those in the parts' names, are in `order` already.
    pub(super) fn joined(self, order: &[usize], lens: &[usize], numbers: &[Ticks]) -> JoinedAxis {
        let Self { mut name, is_stacked, mut columns, spanning, spacings, len, mut warnings } =
            self;
        let unlike_spacings = spacings.unlike;
        let spanning = spanning.into_iter().map(|(_, it)| it.name).collect();
        let total = lens.iter().fold(0_usize, |total, &len| total.saturating_add(len));
        if total != len {
            // Lost frames have no values.
            columns.clear();
        }
        if total > MOST_JOINED {
            let dropped = |it: &JoinedCoordinate| {
                format!(
                    "ignoring the coordinate '{}': its parts have over {MOST_JOINED} values",
                    it.name
                )
            };
            warnings.extend(columns.iter().map(dropped));
            return JoinedAxis {
                name,
                coordinates: Vec::new(),
                spanning,
                unlike_spacings,
                warnings,
            };
        }
        let is_numbered =
            !numbers.is_empty() && !columns.iter().any(|it| it.is_own && !it.is_local());
        columns.retain(|it| {
            (!is_stacked || it.varies()) && !(is_numbered && it.name.starts_with(FILE_NUMBER))
        });
        let mut coordinates = Vec::from_iter(columns.iter().filter_map(|it| it.joined(order)));
        if is_numbered {
            name = name.filter(|it| !it.starts_with(FILE_NUMBER));
            if numbers.len() == 1 && lens.iter().all(|&len| len == 1) {
                name.get_or_insert(FILE_NUMBER.into());
            }
            for (place, all) in numbers.iter().enumerate() {
                let name = if place == 0 {
                    FILE_NUMBER.into()
                } else {
                    format!("{FILE_NUMBER}_{}", place + 1)
                };
                let parts =
                    lens.iter().enumerate().flat_map(|(part, &len)| std::iter::repeat_n(part, len));
                coordinates.push((name, Attributes::new(), all.picked(parts)));
            }
        }
        JoinedAxis { name, coordinates, spanning, unlike_spacings, warnings }
    }
}

impl JoinedCoordinate {
    fn add(&mut self, found: &AxisVariable, len: usize, keeps_values: bool) -> Result<()> {
        let (attributes, clock) = (found.attributes.clone(), Clock::of(&found.attributes));
        if let Some(first) = self.pieces.first() {
            let [own, wanted] = [&attributes, &first.attributes].map(|it| {
                let units = it.get("units").map_or("no units".into(), |it| format!("'{it}'"));
                it.get("calendar").map_or(units.clone(), |calendar| format!("{units} ({calendar})"))
            });
            let have_units =
                attributes.contains_key("units") && first.attributes.contains_key("units");
            if clock.scale != first.clock.scale
                || clock.scale == TimeScale::Plain && have_units && own != wanted
            {
                let name = &self.name;
                return Err(Error::input(format!(
                    "its '{name}' is in {own}, but the first part's in {wanted}"
                )));
            }
        }
        let (mut values, mut extent) = (Ticks::Whole(Vec::new()), None::<CoordinateExtent>);
        let share = ticks::rounding(&found.values) * clock.unit as f64;
        for range in ticks::pieces(len) {
            let read = Ticks::read(&found.values, range)?;
            for value in read.numbers() {
                let Some(at) = clock.point(value) else { continue };
                extent = Some(CoordinateExtent::with(extent, at, share * value.float().abs()));
            }
            if keeps_values {
                values = values.followed_by(&read).expect("one array has one type");
            }
        }
        self.pieces.push(Piece { attributes, clock, values, extent });
        Ok(())
    }

    fn is_dated(&self) -> bool {
        self.pieces[0].clock.is_dated()
    }

    fn varies(&self) -> bool {
        let (first, place) = (&self.pieces[0], |it: &Piece| it.extent.map(|it| it.first));
        self.pieces
            .iter()
            .any(|it| place(it) != place(first) || it.extent.is_none() && it.values != first.values)
    }

    /// Whether it says nothing of the parts' order: it has no numbers, wanders as a motor does, or
    /// starts anew in each part.
    fn is_local(&self) -> bool {
        let extents = || self.pieces.iter().filter_map(|it| it.extent);
        let Some(first) = extents().next() else { return true };
        let step = extents().map(|it| it.step).fold(f64::INFINITY, f64::min);
        let slack = if step.is_finite() { step / 2.0 } else { first.slack };
        let is_shared = |end: fn(CoordinateExtent) -> Point| {
            extents().all(|it| (end(it) - end(first)).abs() <= slack)
        };
        let starts_anew =
            self.pieces.len() > 1 && (is_shared(|it| it.first) || is_shared(|it| it.low));
        !self.is_dated() && (starts_anew || extents().any(|it| it.rises && it.falls))
    }

    /// Rising, or falling if the parts fall. The error has two parts that overlap.
    fn order(&self) -> Result<Vec<usize>, [usize; 2]> {
        let low = |part: usize| self.pieces[part].extent.map(|it| it.low);
        let mut order = Vec::from_iter(0..self.pieces.len());
        order.sort_by(|&a, &b| low(a).partial_cmp(&low(b)).expect("no point is NaN"));
        let placed = Vec::from_iter(
            order.iter().filter_map(|&part| Some((part, self.pieces[part].extent?))),
        );
        for (&(before, a), &(after, b)) in placed.iter().zip(placed.iter().skip(1)) {
            let step = Some(a.step.min(b.step)).filter(|it| it.is_finite()).unwrap_or(0.0);
            if b.low - a.high <= a.slack.max(b.slack).max(SHARE_OF_STEP * step) {
                return Err([before, after]);
            }
        }
        if placed.iter().any(|it| it.1.falls) && !placed.iter().any(|it| it.1.rises) {
            order.reverse();
        }
        Ok(order)
    }

    /// Times count from the epoch of the part that comes first, in the finest unit of any.
    fn joined(&self, order: &[usize]) -> Option<(String, Attributes, Ticks)> {
        let pieces = order.iter().map(|&part| self.pieces.get(part)).collect::<Option<Vec<_>>>()?;
        let (first, mut attributes) = (pieces[0], pieces[0].attributes.clone());
        if pieces.iter().all(|it| it.clock == first.clock) {
            let all = pieces
                .iter()
                .try_fold(Ticks::Whole(Vec::new()), |all, it| all.followed_by(&it.values))?;
            return Some((self.name.clone(), attributes, all));
        }
        let counts = || {
            let of_piece = |it: &&'_ Piece| {
                Vec::from_iter(it.values.numbers().map(|value| it.clock.instant(value)))
            };
            pieces.iter().flat_map(of_piece).map(|it| it.map(|it| it - first.clock.epoch))
        };
        let finest = pieces.iter().min_by_key(|it| it.clock.unit)?;
        let finest_name = finest.attributes["units"].split_whitespace().next()?;
        let are_whole = pieces
            .iter()
            .flat_map(|it| it.values.numbers())
            .all(|it| !matches!(it, Value::Float(_)));
        let finer = if are_whole { finest.clock.finer_units() } else { Vec::new() };
        let whole = |(unit, name): (i128, &str)| {
            let count = |it: Option<i128>| match it {
                Some(it) if it % unit == 0 => i64::try_from(it / unit).ok(),
                None if are_whole => Some(i64::MIN),
                _ => None,
            };
            Some((Ticks::Whole(counts().map(count).collect::<Option<_>>()?), name.to_owned()))
        };
        let unit = finest.clock.unit;
        let (values, name) = std::iter::once((unit, finest_name))
            .chain(finer)
            .find_map(whole)
            .unwrap_or_else(|| {
                let count = |it: i128| (it / unit) as f64 + (it % unit) as f64 / unit as f64;
                (
                    Ticks::Real(counts().map(|it| it.map_or(f64::NAN, count)).collect()),
                    finest_name.to_owned(),
                )
            });
        let units = match attributes["units"].split_once(" since ") {
            Some((_, epoch)) => format!("{name} since {epoch}"),
            None => name,
        };
        attributes.insert("units".into(), units);
        Some((self.name.clone(), attributes, values))
    }
}

impl CoordinateExtent {
    /// The extent of the values `before` together with one more value.
    fn with(before: Option<Self>, at: Point, slack: f64) -> Self {
        let Some(it) = before else {
            let (rises, falls, step) = (false, false, f64::INFINITY);
            return Self { first: at, last: at, low: at, high: at, rises, falls, step, slack };
        };
        Self {
            first: it.first,
            last: at,
            low: if at < it.low { at } else { it.low },
            high: if at > it.high { at } else { it.high },
            rises: it.rises || at > it.last,
            falls: it.falls || at < it.last,
            step: if at == it.last { it.step } else { it.step.min((at - it.last).abs()) },
            slack: it.slack.max(slack),
        }
    }
}
