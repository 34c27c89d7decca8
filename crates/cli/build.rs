//! Tells the program where to look for libtorch, so that it runs from any folder with no variable set.

use std::env;

fn main() {
    // The built-in specs and cohorts are embedded from there.
    println!("cargo::rerun-if-changed=experiments");
    println!("cargo::rerun-if-env-changed=MILBENCH_WHEEL");
    let folders = if env::var_os("MILBENCH_WHEEL").is_some() {
        // Where pip puts torch, seen from where it puts programs: in an environment, on Debian, on Fedora, or with --target.
        let sites =
            ["lib/python3.N/site", "lib/python3.N/dist", "lib64/python3.N/site"].map(|site| format!("{site}-packages"));
        let sites = (10..=14).rev().flat_map(|minor| sites.clone().map(|site| site.replace('N', &minor.to_string())));
        sites.chain([".".into()]).map(|site| format!("$ORIGIN/../{site}/torch/lib")).collect()
    } else {
        vec![env::var("DEP_MILBENCH_NN_LIBTORCH").expect("milbench-nn sets this")]
    };
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folders.join(":"));
    // Another version of libtorch lacks some symbols. Bound late, they let the program start and say so.
    println!("cargo::rustc-link-arg=-Wl,-z,lazy");
}
