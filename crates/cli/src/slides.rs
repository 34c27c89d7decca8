//! Finding OpenSlide, and the files of slides in a folder.

use std::path::{Path, PathBuf};

use milbench_core::problem::{Problem, Result};
use milbench_slide::OpenSlide;
use walkdir::WalkDir;

/// Where `scripts/openslide.sh` puts it, under the cache.
const DOWNLOADED: &str = "openslide-4.0.1.2";
const IN_WHEEL: &str = "openslide_bin/libopenslide.so.1";

/// That of `scripts/common.sh`.
pub fn cache() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let usual =
        || variable("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    variable("MILBENCH_CACHE").unwrap_or_else(|| usual().join("milbench"))
}

pub fn openslide() -> Result<OpenSlide> {
    let places = match std::env::var_os("MILBENCH_OPENSLIDE") {
        Some(own) => vec![own.into()],
        None => {
            // pip puts it beside torch.
            let installed = milbench_nn::library::folder().map(|folder| folder.join("../..").join(IN_WHEEL));
            installed
                .into_iter()
                .chain([
                    cache().join(DOWNLOADED).join(IN_WHEEL),
                    "libopenslide.so.1".into(),
                    "libopenslide.so.0".into(),
                ])
                .collect()
        }
    };
    OpenSlide::load(&places).ok_or_else(|| {
        let problem = Problem::new("OpenSlide cannot be loaded from").listing(places.iter().map(|place| place.display().to_string()));
        problem.hint("`./just build` downloads it; or install it (Debian: apt install libopenslide0), or name it in MILBENCH_OPENSLIDE").into()
    })
}

/// `place` itself if it is a file. Else those at any depth that have one of these extensions and are not hidden.
pub fn files(place: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    if !place.is_dir() {
        return if place.exists() {
            Ok(vec![place.to_owned()])
        } else {
            Err(Problem::in_file(place, "no such file or folder").into())
        };
    }
    let walk = WalkDir::new(place).follow_links(true).sort_by_file_name().into_iter();
    let mut files = Vec::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.'))
    {
        // A dangling link is kept, to be reported as a slide that cannot be read.
        let path = match entry {
            Ok(entry) => entry.into_path(),
            Err(error) => {
                error.path().filter(|path| path.is_symlink()).ok_or_else(|| Problem::new(error.to_string()))?.to_owned()
            }
        };
        let is_wanted =
            path.extension().is_some_and(|own| extensions.iter().any(|known| own.eq_ignore_ascii_case(known)));
        files.extend((is_wanted && !path.is_dir()).then_some(path));
    }
    Ok(files)
}

/// Without its folder and its extension.
pub fn name(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
