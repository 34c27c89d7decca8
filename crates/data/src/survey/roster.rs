//! Finds a cohort's slides by the ids in another file, which may be the slides' or the patients'.

use milbench_core::problem::Problem;

use crate::{
    names::Names,
    split_files::{Ids, Naming},
    values::value_key,
};

pub struct Roster {
    by_slide: Names,
    by_patient: Names,
    /// For each place, a slide's name and the patient's.
    names: Vec<[String; 2]>,
}

impl Roster {
    /// From each place's slides and patient.
    pub fn new<'a>(places: impl Iterator<Item = (Vec<&'a str>, &'a str)>) -> Self {
        let places: Vec<_> = places.collect();
        let names: Vec<_> = places.iter().map(|(slides, patient)| [slides[0].to_owned(), value_key(patient)]).collect();
        let slides =
            places.iter().enumerate().flat_map(|(place, (slides, _))| slides.iter().map(move |&slide| (place, slide)));
        Self {
            by_slide: Names::new(slides),
            by_patient: Names::new(names.iter().map(|[_, patient]| patient.as_str()).enumerate()),
            names,
        }
    }

    fn all(&self, id: &str, ids: Ids) -> &[usize] {
        if ids == Ids::Slides { self.by_slide.find(id) } else { self.by_patient.find(&id.to_lowercase()) }
    }

    pub fn knows(&self, id: &str) -> bool {
        [Ids::Slides, Ids::Patients].into_iter().any(|ids| !self.all(id, ids).is_empty())
    }

    /// One kind holds for a whole file: slides and patients may both be numbered from 1.
    pub fn kind_of<'a>(&self, ids: impl Iterator<Item = &'a str> + Clone, naming: Naming) -> Ids {
        let known = |kind: Ids| ids.clone().filter(|id| !self.all(id, kind).is_empty()).count();
        match naming {
            Naming::Certain(kind) => kind,
            Naming::Likely(likely) => [Ids::Slides, Ids::Patients]
                .into_iter()
                .max_by_key(|&kind| (known(kind), kind == likely))
                .unwrap_or(likely),
        }
    }

    /// The places of the one slide or patient that `id` fits; none if it fits none.
    pub fn find(&self, id: &str, ids: Ids) -> Result<&[usize], Problem> {
        let found = self.all(id, ids);
        let name = |&place: &usize| &self.names[place][ids as usize];
        if found.iter().all(|place| name(place) == name(&found[0])) {
            return Ok(found);
        }
        let problem =
            Problem::new(format!("`{id}` fits more than one {}", if ids == Ids::Slides { "slide" } else { "patient" }));
        Err(problem.listing(found.iter().map(name)).hint("write the name exactly as the cohort has it"))
    }
}
