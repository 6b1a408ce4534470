# shellcheck shell=bash
# Installing with apt or a conda client. The sourcing script has changed to the checkout's root.

tools=$PWD/.tools

say() { echo "==> $*" >&2; }
die() { echo "error: $*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# sudo counts if it needs no password, or if the user is there to type one and it is accepted.
can_be_root() {
    ((EUID == 0)) || { have sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; }
}

# Installs whichever of the packages are missing; fails if apt can't be used. A name that ends in ? is
# left out where the distribution has no such package, or where nothing else is worth asking root for.
apt_install() {
    have apt-get && have dpkg-query || return 1
    local package missing=() optional=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "${package%\?}" 2>/dev/null) == installed* ]] && continue
        if [[ $package == *\? ]]; then optional+=("${package%\?}"); else missing+=("$package"); fi
    done
    ((${#missing[@]} > 0 || (${#optional[@]} > 0 && EUID == 0))) || return 0
    can_be_root || return 1
    as_root apt-get update -qq >&2 || say "apt-get update failed; trying with the old package lists"
    for package in "${optional[@]}"; do
        if apt-cache show "$package" &>/dev/null; then missing+=("$package"); fi
    done
    ((${#missing[@]} > 0)) || return 0
    say "installing ${missing[*]}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null || die "apt couldn't install ${missing[*]}"
}

# conda and micromamba are often shell functions, which scripts don't inherit; their variables are.
conda_client() {
    local client
    for client in "${MAMBA_EXE:-}" micromamba mamba "${CONDA_EXE:-}" conda; do
        command -v "$client" && return
    done
    return 1
}

# conda_install PREFIX SPEC...: installs from conda-forge whichever specs it hasn't installed there before.
conda_install() {
    local prefix=$1 client verb=install spec output missing=()
    shift
    for spec in "$@"; do
        grep -qxF -- "$spec" "$prefix/.ptrain-specs" 2>/dev/null || missing+=("$spec")
    done
    ((${#missing[@]} > 0)) || return 0
    client=$(conda_client) || return 1
    [[ -d $prefix/conda-meta ]] || verb=create
    say "installing ${missing[*]} from conda-forge into ${prefix#"$PWD"/}"
    # Not with -q, under which micromamba doesn't say why it fails.
    if ! output=$("$client" "$verb" -y -p "$prefix" --override-channels -c conda-forge "${missing[@]}" 2>&1); then
        tail -n 40 <<<"$output" >&2
        die "$client couldn't install ${missing[*]}"
    fi
    printf '%s\n' "${missing[@]}" >>"$prefix/.ptrain-specs"
}

# Whether scripts/setup built in a conda environment rather than on the system's packages.
uses_conda() { [[ -f $tools/build/.ptrain-specs ]]; }

# The Python that the tests and benchmarks use, with PyTorch; the product needs none.
install_python_tools() {
    local prefix=$tools/python libraries=(numpy safetensors pytest mypy ruff torchvision transformers peft timm tensorboard selenium)
    [[ -f $prefix/.ptrain-pip && $(<"$prefix/.ptrain-pip") == "${libraries[*]}" ]] && return
    [[ ! -f $prefix/.ptrain-pip ]] && conda_install "$prefix" 'python=3.12' pytorch-cpu "${libraries[@]}" && return
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3 python3-venv ||
        die "the tests need Python 3 with venv, or a conda client; scripts/test --quick needs neither"
    say "installing PyTorch from PyPI into ${prefix#"$PWD"/}"
    python3 -m venv "$prefix"
    "$prefix/bin/pip" install -q torch "${libraries[@]}"
    echo "${libraries[*]}" >"$prefix/.ptrain-pip"
}

# The benchmark's second rival.
install_jax() {
    "$tools/jax/bin/python" -c 'import jax' 2>/dev/null && return
    say "installing JAX from PyPI into .tools/jax"
    "$tools/python/bin/python" -m venv "$tools/jax"
    "$tools/jax/bin/pip" install -q jax
}

# A tracking server for one test, apart since it pins much.
install_mlflow() {
    [[ -x $tools/mlflow/bin/mlflow ]] && return
    say "installing MLflow from PyPI into .tools/mlflow"
    "$tools/python/bin/python" -m venv "$tools/mlflow"
    "$tools/mlflow/bin/pip" install -q mlflow
}
