//! Compiles the shim, and says where libtorch is. tch's own linker arguments never reach downstream binaries.

use std::{env, fs, path::Path};

const LIBTORCH_VERSION: &str = "2.11.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=LIBTORCH_VERSION={LIBTORCH_VERSION}");
    let lib = env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder");
    let lib = Path::new(&lib);
    check_version(lib);
    compile_shim(&lib.join("../include"));

    // For this crate's tests. The program's build script does the same.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", lib.display());
    println!("cargo::metadata=libtorch={}", lib.display());
}

fn compile_shim(headers: &Path) {
    const SOURCES: [&str; 2] = ["src/shim/shim.cpp", "src/shim/script.cpp"];
    SOURCES.iter().chain(&["src/shim/guarded.h"]).for_each(|file| println!("cargo::rerun-if-changed={file}"));
    let mut build = cc::Build::new();
    for folder in [headers, &headers.join("torch/csrc/api/include")] {
        build.flag("-isystem").flag(folder);
    }
    build.cpp(true).std("c++17").opt_level(1).files(SOURCES).compile("milbench_shim");
}

/// torch-sys skips its own check for the libtorch inside a Python wheel.
fn check_version(lib: &Path) {
    let header = lib.join("../include/torch/headeronly/version.h");
    if !fs::read_to_string(header).is_ok_and(|text| text.contains(&format!("\"{LIBTORCH_VERSION}\""))) {
        println!(
            "cargo::error={} is not libtorch {LIBTORCH_VERSION}; unset LIBTORCH and run ./just build to get it",
            lib.display()
        );
    }
}
