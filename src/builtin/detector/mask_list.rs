//! The masks of `masks`, and their flags, which keep their order among each other.

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::Masks;
use crate::ArrayPath;
use crate::builtin::values::finite_numbers;

/// One or more virtual detectors. Places are in the detector's pixels, as (y, x) from index 0.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mask {
    /// Weights with the shape of a frame, or a stack of such; or an `.npz` file of SciPy's, with a
    /// sparse matrix that has a row for each mask and a column for each pixel.
    File(ArrayPath),
    /// The pixels up to a radius from a centre.
    Disc([f64; 2], f64),
    /// The pixels beyond the first radius, and up to the second.
    Ring([f64; 2], f64, f64),
}

impl clap::Args for Masks {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str, value: &'static str, help: &'static str| {
            Arg::new(name).long(name).value_name(value).help(help).action(ArgAction::Append)
        };
        let file = |text: &str| Ok::<_, std::convert::Infallible>(Mask::File(text.into()));
        let disc =
            |text: &str| finite_numbers(text).map(|[y, x, radius]| Mask::Disc([y, x], radius));
        let ring = |text: &str| {
            finite_numbers(text).map(|[y, x, inner, outer]| Mask::Ring([y, x], inner, outer))
        };
        command.about("Sums each frame under masks, as virtual detectors").args([
            flag(
                "masks",
                "FILE::/path",
                "Weights shaped as a frame, a stack of those, or SciPy's sparse .npz; repeatable",
            )
            .value_parser(file),
            flag("disc", "Y,X,R", "The pixels with r <= R; repeatable").value_parser(disc),
            flag("ring", "Y,X,R0,R1", "The pixels with R0 < r <= R1; repeatable")
                .value_parser(ring),
            Arg::new("normalise").long("normalise").alias("normalize").action(ArgAction::SetTrue)
                .help("Divide each sum by the mask's weights on the pixels that are valid in that frame"),
            Arg::new("response").long("response").value_name("FILE::/path").value_parser(clap::value_parser!(ArrayPath))
                .help("For --normalise, a frame that multiplies those weights, such as the solid angles"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Masks {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let of_flag = |name| {
            let places = matches.indices_of(name).into_iter().flatten();
            places.zip(matches.get_many::<Mask>(name).into_iter().flatten())
        };
        let mut masks: Vec<_> = ["masks", "disc", "ring"].into_iter().flat_map(of_flag).collect();
        masks.sort_by_key(|&(place, _)| place);
        Ok(Self {
            normalise: matches.get_flag("normalise"),
            response: matches.get_one("response").cloned(),
            ..Self::new(masks.into_iter().map(|(_, mask)| mask.clone()))
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
