//! `milbench --version`: the libraries and the devices that it finds.

use milbench_core::problem::Result;
use milbench_nn::{device, library};

use crate::{limits::Limits, print, slides};

pub fn show() -> Result<()> {
    print(&format!("milbench {}\n", env!("CARGO_PKG_VERSION")));
    library::check()?;
    let (folder, gpus) = (library::folder().unwrap_or_default(), device::visible_gpus());
    let named = String::from_iter((0..gpus).map(|gpu| format!(", cuda:{gpu}")));
    let lacking =
        if gpus == 0 && device::has_driver() { format!("; no GPU: {}", device::no_gpu_hint()) } else { String::new() };
    print(&format!(
        "libtorch: {} in {}\nDevices: cpu ({} cores){named}{lacking}\nOpenSlide: {}\n",
        library::VERSION,
        folder.display(),
        Limits::find().cores,
        if slides::openslide().is_ok() { "found" } else { "missing" }
    ));
    Ok(())
}
