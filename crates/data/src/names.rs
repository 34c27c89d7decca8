//! Slide names, and the ways in which a table and a folder can spell the same one.

use std::collections::HashMap;

use crate::{
    formats,
    values::{value_key, without_zero_decimals},
};

pub const IMAGE_EXTENSIONS: &[&str] =
    &["svs", "tif", "tiff", "ndpi", "mrxs", "scn", "bif", "vms", "vmu", "svslide", "czi", "isyntax"];

/// A name less its extension. Only known extensions go, because slide names have dots of their own.
pub fn slide_id(mut name: &str) -> &str {
    let known = |extension: &str| {
        formats::extensions().chain(IMAGE_EXTENSIONS.iter().copied()).any(|e| e.eq_ignore_ascii_case(extension))
    };
    while let Some((stem, _)) = name.rsplit_once('.').filter(|&(_, extension)| known(extension)) {
        name = stem;
    }
    name
}

/// The last part of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// `a/b/c`, `b/c` and `c`.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once(path).chain(path.match_indices('/').map(|(slash, _)| &path[slash + 1..]))
}

/// TCGA's file names end in `.<UUID>`, which tables often leave out.
fn without_uuid(name: &str) -> Option<&str> {
    let (barcode, uuid) = name.rsplit_once('.')?;
    let is_hex = |part: &str| part.bytes().all(|digit| digit.is_ascii_hexdigit());
    (uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && uuid.split('-').all(is_hex)).then_some(barcode)
}

/// A TCGA barcode such as `TCGA-49-4488-01Z-00-DX1`, or its first three parts.
pub struct Barcode<'a>(&'a str);

impl<'a> Barcode<'a> {
    pub fn of(slide: &'a str) -> Option<Self> {
        let name = base_name(slide);
        let patient = name.get(..12).filter(|patient| patient.is_ascii())?;
        let ends_there = !name[12..].starts_with(|next: char| next.is_ascii_alphanumeric());
        (patient[..5].eq_ignore_ascii_case("TCGA-") && &patient[7..8] == "-" && ends_there).then_some(Self(name))
    }

    pub fn patient(&self) -> &'a str {
        &self.0[..12]
    }

    /// The tissue source site.
    pub fn site(&self) -> &'a str {
        &self.0[5..7]
    }

    /// Sample types 10 to 19.
    pub fn is_normal_tissue(&self) -> bool {
        self.0[12..].starts_with("-1")
    }
}

/// From a TCGA barcode, or from CAMELYON-17's `patient_047_node_2`.
pub fn patient_in_name(slide: &str) -> Option<&str> {
    let camelyon = || {
        base_name(slide).split_once("_node_").map(|(patient, _)| patient).filter(|name| name.starts_with("patient_"))
    };
    Barcode::of(slide).map(|barcode| barcode.patient()).or_else(camelyon)
}

/// What two cohorts' names for one slide share.
pub fn name_key(slide: &str) -> String {
    let name = base_name(slide);
    value_key(without_uuid(name).unwrap_or(name))
}

/// Two cohorts' slides are of one patient if they share any of these.
pub fn patient_keys<'a>(slide: &'a str, patient: &'a str) -> impl Iterator<Item = String> {
    patient_in_name(slide).into_iter().chain([patient]).map(value_key)
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Exact(String),
    Lowercase(String),
    /// Of a name that has a UUID: the rest, in lower case.
    WithoutUuid(String),
    /// Of a name that is all digits: without leading zeros.
    Number(String),
}

/// Finds things by name. A name may be a path.
#[derive(Default)]
pub struct Names(HashMap<Key, Vec<usize>>);

impl Names {
    pub fn new<'a>(names: impl IntoIterator<Item = (usize, &'a str)>) -> Self {
        let mut index = Self::default();
        for (thing, name) in names {
            let base = base_name(name).to_lowercase();
            let is_number = base.bytes().all(|digit| digit.is_ascii_digit());
            let keys = endings(name)
                .map(|ending| Key::Exact(ending.to_owned()))
                .chain(without_uuid(&base).map(|barcode| Key::WithoutUuid(barcode.to_owned())))
                .chain(is_number.then(|| number(&base)))
                .chain([Key::Lowercase(base.clone())]);
            keys.for_each(|key| index.0.entry(key).or_default().push(thing));
        }
        index
    }

    /// All that fit `text` in the closest way in which any does.
    pub fn find(&self, text: &str) -> &[usize] {
        let (name, get) = (slide_id(text), |key: Key| self.0.get(&key));
        let (base, path) = (base_name(name).to_lowercase(), name.replace('\\', "/"));
        let whole_number = Some(without_zero_decimals(&base)).filter(|number| *number != base);
        let found = get(Key::Exact(name.to_owned()))
            .or_else(|| endings(&path).find_map(|ending| get(Key::Exact(ending.to_owned()))))
            .or_else(|| get(Key::Lowercase(base.clone())))
            .or_else(|| get(Key::WithoutUuid(base.clone())))
            .or_else(|| get(Key::Lowercase(without_uuid(&base)?.to_owned())))
            .or_else(|| get(number(&whole_number?)))
            // The apostrophe with which a CSV file keeps `=1+1` from being a formula.
            .or_else(|| get(Key::Exact(name.strip_prefix('\'')?.to_owned())));
        found.map_or(&[], Vec::as_slice)
    }
}

fn number(digits: &str) -> Key {
    Key::Number(digits.trim_start_matches('0').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_what_it_can_only_mean() {
        let uuid = "90f67fdf-dff9-46ca-af71-0978d7c221ba";
        let (dx1, dx10) = (format!("TCGA-49-4488-01Z-00-DX1.{uuid}"), format!("TCGA-49-4488-01Z-00-DX10.{uuid}"));
        let all = [
            "a/s1",
            "b/s1",
            "s.1",
            "007",
            "101",
            "0101",
            &dx1,
            &dx10,
            "=1+1",
            "TCGA-05-4250-01Z-00-DX1",
            "Case",
            "case",
        ];
        let names = Names::new(all.into_iter().enumerate());
        for (text, expected) in [
            ("s1.svs", &[0, 1][..]),
            (r"C:\data\b\s1.h5", &[1]),
            ("elsewhere/S.1.SVS.h5", &[2]),
            ("s", &[]),
            ("7.0", &[3]),
            ("7", &[]),
            ("101", &[4]),
            ("101.0", &[4, 5]),
            ("TCGA-49-4488-01Z-00-DX1", &[6]),
            (&dx10.to_uppercase(), &[7]),
            (&dx1.replace("90f6", "0000"), &[]),
            ("TCGA-49-4488-01Z-00-DX", &[]),
            ("'=1+1", &[8]),
            (&format!("TCGA-05-4250-01Z-00-DX1.{uuid}.svs"), &[9]),
            ("case", &[11]),
            ("CASE", &[10, 11]),
            ("", &[]),
        ] {
            assert_eq!(names.find(text), expected, "{text}");
        }
    }
}
