//! Compiles the shim, and gives the linker arguments for libtorch. tch's own never reach downstream binaries.

use std::{env, fs, path::Path};

const LIBTORCH_VERSION: &str = "2.11.0";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=LIBTORCH_VERSION={LIBTORCH_VERSION}");
    let lib = env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder");
    let lib = Path::new(&lib);
    check_version(lib);
    compile_shim(&lib.join("../include"));

    // The rpath lets the program run from any folder with no variables set.
    let mut args = vec![format!("-Wl,-rpath,{}", lib.display())];
    if lib.join("libtorch_cuda.so").exists() {
        // No symbol of libtorch_cuda is named, so the linker would drop it and no GPU would be seen.
        args.push("-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state".into());
        println!("cargo::rustc-env=LIBTORCH_FLAVOUR=cuda");
    } else {
        println!("cargo::rustc-env=LIBTORCH_FLAVOUR=cpu");
    }
    for arg in &args {
        println!("cargo::rustc-link-arg={arg}");
    }
    println!("cargo::metadata=link_args={}", args.join("\t"));
}

fn compile_shim(headers: &Path) {
    const SOURCE: &str = "src/shim/shim.cpp";
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut build = cc::Build::new();
    for folder in [headers, &headers.join("torch/csrc/api/include")] {
        build.flag("-isystem").flag(folder);
    }
    build.cpp(true).std("c++17").opt_level(1).file(SOURCE).compile("milbench_shim");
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
