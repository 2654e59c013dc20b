# A CMake toolchain file for testing the bundled HDF5: compiles it unoptimised, which is several
# times as quick, and without its assertions, as a release build has it.
set(CMAKE_C_FLAGS_DEBUG "-O0 -w -pipe -DNDEBUG" CACHE STRING "")
set(HDF5_ENABLE_ALL_WARNINGS OFF CACHE BOOL "")
