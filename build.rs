//! Tells the code which HDF5 it links to, where their C functions differ.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_at_least = |version| std::env::var_os(format!("DEP_HDF5_VERSION_{version}")).is_some();
    if !is_at_least("1_10_5") {
        println!(
            "cargo::error=shardwise needs HDF5 1.10.5 or later; set HDF5_DIR to a newer one, \
             or unset it and build with `--features bundled-hdf5`"
        );
    }
    // 1.12.0 came out before 1.10.7.
    let has_lock_switch = is_at_least("1_12_1") || is_at_least("1_10_7") && !is_at_least("1_12_0");
    for (cfg, holds) in
        [("hdf5_has_lock_switch", has_lock_switch), ("hdf5_2", is_at_least("2_0_0"))]
    {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if holds {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
}
