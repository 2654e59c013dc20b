//! Tells the code which HDF5 it links to, where their C functions differ.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for (cfg, version) in [("hdf5_has_lock_switch", "1_10_7"), ("hdf5_2", "2_0_0")] {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if std::env::var_os(format!("DEP_HDF5_VERSION_{version}")).is_some() {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
}
