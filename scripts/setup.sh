# shellcheck shell=bash
# Sourced from the top of the checkout by the other scripts and .ci/run.
#
# Each need_* function does nothing where its need is met. Otherwise it installs what is missing
# and says so, or, away from Debian and Ubuntu, names the packages and stops.
#
# Python packages go in .venv, or in the virtual environment that SHARDWISE_VENV names.

venv=$(realpath --canonicalize-missing --no-symlinks -- "${SHARDWISE_VENV:-.venv}")

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { PATH=$PATH:/usr/sbin:/sbin type -P "$1" >/dev/null; }

# is_at_least WANTED FOUND: compares versions.
is_at_least() { printf '%s\n' "$1" "$2" | sort --check=quiet --version-sort; }

# check NAME COMMAND...: runs it and goes on, so that one run reports every failure.
failures=()
check() {
    say "$1"
    "${@:2}" || failures+=("$1")
}

report_checks() {
    ((${#failures[@]} == 0)) || die "these failed:$(printf '\n  %s' "${failures[@]}")"
    say "$1"
}

# start COMMAND...: runs it in the background, as $!, in a process group that ends with the script.
start() {
    trap stop_started EXIT
    set -m
    "$@" </dev/null &
    set +m
}

stop_started() {
    local group
    for group in $(jobs -pr); do
        kill -- "-$group" 2>/dev/null || true
    done
}

# System packages

is_debian() { [[ -e /etc/debian_version ]] && have apt-get; }
is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
    (($#)) || return 0
    is_debian || die "please install these, by their Debian names, and run this again: $*"
    ((EUID == 0)) || have sudo || die "there is no sudo here; as root, run: apt-get install $*"
    say "Installing system packages: $*"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    # One broken source fails the update, though the others may have all that is needed.
    as_root "${apt[@]}" update || true
    as_root "${apt[@]}" install --yes --no-install-recommends -o Dpkg::Use-Pty=0 "$@" >/dev/null ||
        die "could not install these; please do so and run this again: $*"
}

has_libclang() {
    if [[ -n ${LIBCLANG_PATH:-} ]]; then
        true
    elif is_debian; then
        is_installed libclang-dev
    else
        have clang || compgen -G '/usr/lib*/libclang.so*' >/dev/null
    fi
}

has_hdf5() {
    [[ -n ${HDF5_DIR:-} ]] || pkg-config --exists hdf5 2>/dev/null ||
        [[ -e /usr/include/hdf5.h || -e /usr/include/hdf5/serial/hdf5.h ]]
}

# Prints the packages that any build lacks, also one without MPI and with the bundled HDF5.
missing_compilers() {
    have cc && have c++ && have make || echo build-essential
    suitable_python >/dev/null || python_package
}

need_compilers() {
    local missing
    mapfile -t missing < <(missing_compilers)
    install_packages "${missing[@]}"
}

# need_packages [COMMAND=PACKAGE]...: what a build needs, and these commands too.
# It looks for commands rather than packages, so that a cluster's own MPI and HDF5 will do.
need_packages() {
    local pair missing
    mapfile -t missing < <(missing_compilers)
    for pair in pkg-config=pkg-config mpicc=libopenmpi-dev "$@"; do
        have "${pair%=*}" || missing+=("${pair#*=}")
    done
    has_hdf5 || missing+=(libhdf5-dev)
    has_libclang || missing+=(libclang-dev)
    install_packages "${missing[@]}"
}

# Needs root. The tests start private daemons, so the packages' own services are kept off.
need_slurm() {
    local pair missing=() services=()
    for pair in slurmctld=slurmctld slurmd=slurmd munged=munge; do
        have "${pair%=*}" || services+=("${pair#*=}")
    done
    have sbatch || missing+=(slurm-client)
    have ip || missing+=(iproute2)
    if is_debian && ! is_installed libpmix-dev; then missing+=(libpmix-dev); fi
    ((${#services[@]} + ${#missing[@]})) || return 0
    (
        policy=/usr/sbin/policy-rc.d
        if is_debian && [[ ! -e $policy ]]; then
            trap 'rm -f "$policy"' EXIT
            printf '#!/bin/sh\nexit 101\n' >"$policy"
            chmod +x "$policy"
        fi
        install_packages "${services[@]}" "${missing[@]}"
    ) || exit
    if ((${#services[@]})) && have systemctl; then
        systemctl --quiet disable "${services[@]}" || say "Could not disable: ${services[*]}"
    fi
}

# Rust

has_rust() {
    local found
    have cargo && found=$(rustc --version 2>/dev/null) || return 1
    found=${found#rustc }
    is_at_least "$1" "${found%% *}"
}

install_rustup() {
    have curl || install_packages curl ca-certificates
    say "Installing rustup in ${CARGO_HOME:-~/.cargo}"
    curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
        sh -s -- -y --quiet --no-modify-path --default-toolchain none
}

# Leaves the user's choice of default toolchain, and their shell's start-up files, as they are.
need_rust() {
    local version
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    has_rust "$version" && return
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    has_rust "$version" && return
    export RUSTUP_TOOLCHAIN=$version
    RUSTUP_AUTO_INSTALL=0 has_rust "$version" && return
    if have rustup || { is_debian && install_rustup; }; then
        say "Installing Rust $version with rustup"
        rustup toolchain install "$version" --profile minimal --no-self-update &&
            has_rust "$version" && return
    fi
    die "please install Rust $version or later (see https://rustup.rs) and run this again"
}

need_rust_linters() {
    cargo fmt --version &>/dev/null && cargo clippy --version &>/dev/null && return
    say "Installing rustfmt and clippy with rustup"
    rustup component add rustfmt clippy || die "please install rustfmt and clippy"
}

need_cargo_fuzz() {
    cargo fuzz --version &>/dev/null && return
    say "Installing cargo-fuzz"
    cargo install --locked --quiet cargo-fuzz || die "please install cargo-fuzz"
}

# The folder that cargo builds in, which the user may have moved.
target_folder() {
    cargo metadata --format-version 1 --no-deps |
        "$venv/bin/python" -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}

# Python

# Prints a Python that is new enough and can install packages.
suitable_python() {
    local python
    "$venv/bin/python" -c 'import pip' 2>/dev/null && echo "$venv/bin/python" && return
    for python in python3 python3.{14,13,12,11}; do
        "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
            echo "$python" && return
    done
    return 1
}

python_package() {
    if python3 -c 'import sys; sys.exit(sys.version_info >= (3, 11))' 2>/dev/null; then
        echo python3.11-venv
    else
        echo python3-venv
    fi
}

# pip_install NAME FILE...: installs the packages of these requirement files, unless the
# environment's record under NAME shows that this was done since they last changed.
pip_install() {
    local record=$venv/shardwise-$1.installed
    shift
    [[ -e $record && $(<"$record") == "$(cat "$@")" ]] && return
    say "Installing Python packages in $venv: $*"
    # Most of these packages' modules are never imported, so compiling them is time lost.
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        "${@/#/--requirement=}" || die "could not install the Python packages of $*"
    cat "$@" >"$record"
}

need_venv() {
    local python
    python=$(suitable_python) || die "please install Python 3.11 or later, with its venv module"
    [[ $python == "$venv/bin/python" ]] && return
    say "Creating a Python environment in $venv"
    rm -f "$venv"/shardwise-*.installed
    "$python" -m venv "$venv" || die "could not create a Python environment in $venv"
}

need_python_for_demo() {
    need_venv
    pip_install demo scripts/requirements.txt
}

# scikit-beam comes only as source, and Debian keeps Python's headers in a package of their own.
need_python_headers() {
    local python version headers
    python=$(suitable_python) || die "please install Python 3.11 or later, with its venv module"
    headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    [[ -e $headers/Python.h ]] && return
    version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
    install_packages "python$version-dev"
}

need_python_for_tests() {
    need_python_headers
    need_venv
    pip_install tests scripts/requirements.txt mpi-tests/requirements.txt
    PIP_NO_DEPS=1 pip_install oracles mpi-tests/requirements-no-deps.txt
}

# For the bundled HDF5. Debian 12's own CMake is too old, so it comes as a Python package.
need_cmake() {
    local found
    read -r _ _ found < <("${CMAKE:-cmake}" --version 2>/dev/null) &&
        is_at_least 3.26 "$found" && return
    need_venv
    pip_install cmake scripts/requirements-cmake.txt
    export CMAKE=$venv/bin/cmake
}

# need_wheel PROFILE: builds the Python package with that profile of cargo's, as $wheel, and installs
# it in the environment.
need_wheel() {
    local folder settings=()
    need_cmake
    pip_install wheel scripts/requirements-wheel.txt
    folder=$(target_folder)/wheel-$1
    [[ $1 == release ]] || settings=(CMAKE_TOOLCHAIN_FILE="$PWD/scripts/quick-hdf5.cmake")
    say "Building the wheel in $folder"
    rm -rf "$folder"
    env --unset=HDF5_DIR "${settings[@]}" "$venv/bin/maturin" build --quiet --locked \
        --profile "$1" --interpreter "$venv/bin/python" --out "$folder" || die "the wheel did not build"
    wheel=$(echo "$folder"/*.whl)
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --force-reinstall \
        --no-deps "$wheel" || die "could not install $wheel"
}
