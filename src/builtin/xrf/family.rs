//! An element's K, L or M lines, from the tables of XrayDB.

use xraydb::{XrayDb, XrayLine};

use crate::builtin::names::{ELEMENTS, INCIDENT_ENERGY};
use crate::prelude::*;

const EV_PER_KEV: f64 = 1000.0;

/// Kβ's share of the K lines, from xraylib. XrayDB gives all of these elements 11 or 12%, although
/// the 3p level that Kβ comes from is only filling. That would take counts from the next element.
const K_BETA_SHARES: [(&str, f64); 8] = [
    ("Mg", 0.0),
    ("Al", 0.013),
    ("Si", 0.027),
    ("P", 0.0425),
    ("S", 0.0582),
    ("Cl", 0.0747),
    ("Ar", 0.0925),
    ("K", 0.1037),
];

/// An emission line. Energies are in keV.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub energy: f64,
    /// Only its ratio to those of the same family has a meaning.
    pub strength: f64,
}

/// The lines of one shell that a beam excites.
pub(super) struct Family {
    /// As in `Fe_K`.
    pub name: String,
    /// The energy of Kα1, Lα1 or Mα.
    pub main: f64,
    pub lines: Vec<Line>,
}

impl Family {
    /// The first call unpacks the tables.
    pub(super) fn excited(name: &str, incident: f64) -> Result<Self> {
        let refuse = |problem: String| Error::usage(format!("{ELEMENTS} {name}: {problem}"));
        let (symbol, shell) = name.split_once('_').unwrap_or((name, ""));
        let tables = XrayDb::try_new().map_err(Error::new)?;
        match tables.symbol(symbol) {
            Ok(known) if known == symbol => {}
            Ok(known) => return Err(refuse(format!("write the element as {known}"))),
            Err(_) => return Err(refuse(format!("no element has the symbol '{symbol}'"))),
        }
        // The most tightly bound level comes first, and the main line's last.
        let levels: &[&str] = match shell {
            "K" => &["K"],
            "L" => &["L1", "L2", "L3"],
            "M" => &["M1", "M2", "M3", "M4", "M5"],
            _ => {
                return Err(refuse(format!("the line family must be K, L or M, as in {symbol}_K")));
            }
        };
        let outermost = levels[levels.len() - 1];
        let mut tabulated =
            tables.xray_lines_by_intensity(symbol, None, None).map_err(Error::new)?;
        correct_k_beta(symbol, &mut tabulated);
        // The tables give the level of Mζ as "M4,5", and count its intensity with M4.
        let from = |level: &'static str| {
            let lines = tabulated.iter().map(|(_, line)| line);
            lines.filter(move |line| line.initial_level.split(',').next() == Some(level))
        };
        let edge = tables.xray_edge(symbol, outermost).ok();
        let Some((edge, main)) =
            edge.filter(|edge| edge.fluorescence_yield > 0.0).zip(from(outermost).next())
        else {
            return Err(refuse(format!("the tables have no {shell} lines of {symbol}")));
        };
        if edge.energy / EV_PER_KEV > incident {
            return Err(refuse(format!(
                "{INCIDENT_ENERGY} {incident} cannot excite it, since its {outermost} edge is at \
                 {} keV",
                edge.energy / EV_PER_KEV
            )));
        }

        let mut lines = Vec::new();
        for (level, photons) in levels.iter().zip(photons(&tables, symbol, levels, incident)) {
            lines.extend(from(level).map(|line| Line {
                energy: line.energy / EV_PER_KEV,
                strength: photons * line.intensity,
            }));
        }
        lines.retain(|line| line.strength > 0.0);
        if lines.is_empty() {
            return Err(refuse(format!("the tables give no strength to its {shell} lines")));
        }
        Ok(Self { name: name.to_owned(), main: main.energy / EV_PER_KEV, lines })
    }
}

fn correct_k_beta(symbol: &str, lines: &mut [(String, XrayLine)]) {
    let Some(&(_, share)) = K_BETA_SHARES.iter().find(|(light, _)| *light == symbol) else {
        return;
    };
    for (group, share) in [("Ka", 1.0 - share), ("Kb", share)] {
        let members = lines.iter_mut().filter(|(name, _)| name.starts_with(group));
        let intensities: Vec<_> = members.map(|(_, line)| &mut line.intensity).collect();
        let total: f64 = intensities.iter().map(|it| **it).sum();
        intensities.into_iter().for_each(|it| *it *= share / total);
    }
}

/// How many photons each level of a shell emits, relative to the others.
///
/// The jump at a level's edge gives its part of the absorption. Coster-Kronig transitions then move
/// some of its vacancies to the later levels.
fn photons(tables: &XrayDb, symbol: &str, levels: &[&str], incident: f64) -> Vec<f64> {
    let (mut unclaimed, mut vacancies, mut photons) = (1.0, Vec::new(), Vec::new());
    for level in levels {
        let edge = tables.xray_edge(symbol, level).ok();
        let excited = edge.filter(|it| it.energy / EV_PER_KEV <= incident && it.jump_ratio > 1.0);
        let absorbed = excited.map_or(0.0, |edge| unclaimed * (1.0 - 1.0 / edge.jump_ratio));
        unclaimed -= absorbed;
        // A transition that the tables leave out does not happen.
        let chance = |earlier| tables.ck_probability(symbol, earlier, level, false).unwrap_or(0.0);
        let moved: f64 = levels.iter().zip(&vacancies).map(|(from, n)| n * chance(from)).sum();
        vacancies.push(absorbed + moved);
        photons.push((absorbed + moved) * edge.map_or(0.0, |edge| edge.fluorescence_yield));
    }
    photons
}
