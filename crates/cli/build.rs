//! Links the program to libtorch as `crates/nn/build.rs` directs.

fn main() {
    // The built-in specs and cohort are embedded from there.
    println!("cargo::rerun-if-changed=experiments");
    for arg in std::env::var("DEP_MILBENCH_NN_LINK_ARGS").expect("milbench-nn sets this").split('\t') {
        println!("cargo::rustc-link-arg={arg}");
    }
}
