//! The libtorch that this process has loaded, which need not be the one that it was built beside.

use std::{
    ffi::{CStr, CString, OsStr},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use milbench_core::problem::{Problem, Result};

/// libtorch keeps no binary compatibility between versions.
pub const VERSION: &str = env!("LIBTORCH_VERSION");

/// The folder of its shared libraries.
pub fn folder() -> Option<PathBuf> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let line = maps.split(|&byte| byte == b'\n').find(|line| line.ends_with(b"/libtorch_cpu.so"))?;
    Some(Path::new(OsStr::from_bytes(&line[line.iter().position(|&byte| byte == b'/')?..])).parent()?.to_owned())
}

/// Refuses another version, before anything calls into it.
pub fn check() -> Result<()> {
    let Some(folder) = folder() else { return Ok(()) };
    // A wheel's, and that of libtorch's own archive.
    let stated =
        ["../version.py", "../build-version"].iter().find_map(|file| fs::read_to_string(folder.join(file)).ok());
    let words = stated.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_digit() && c != '.'));
    match words
        .into_iter()
        .find(|word| word.matches('.').count() == 2 && word.starts_with(|c: char| c.is_ascii_digit()))
    {
        Some(found) if found != VERSION => {
            let problem = Problem::in_file(&folder, format!("is libtorch {found}, but this milbench needs {VERSION}"));
            Err(problem.hint(format!("`pip install torch=={VERSION}` where milbench is installed, and name no other libtorch in LD_LIBRARY_PATH")).into())
        }
        _ => Ok(()),
    }
}

/// Loads libtorch's CUDA half, or says why it cannot. It is not linked, so that one program serves with and without it.
pub fn load_cuda() -> &'static std::result::Result<(), String> {
    static LOADED: LazyLock<std::result::Result<(), String>> = LazyLock::new(|| {
        let library = folder().map(|folder| folder.join("libtorch_cuda.so")).filter(|library| library.exists());
        let library = library.ok_or("this libtorch has no CUDA; rebuild with `MILBENCH_TORCH=cuda ./just build`, or pip install a torch with it")?;
        let path = CString::new(library.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path ends in a NUL, and `dlerror` has a message after a failure.
        unsafe {
            let is_loaded = !libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL).is_null();
            if is_loaded { Ok(()) } else { Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()) }
        }
    });
    &LOADED
}
