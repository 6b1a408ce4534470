# shellcheck shell=bash
# Choosing a CUDA toolkit that suits this machine's driver and GPUs, and installing one if there is none.

# shellcheck source=scripts/lib/packages.sh
. scripts/lib/packages.sh

# Such as "86 90"; nothing without a GPU.
gpu_architectures() {
    { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
        sed -n 's/^\([0-9]*\)\.\([0-9]\)$/\1\2/p' | sort -nu | xargs
}

# The newest CUDA that the driver runs, such as "12.4"; nothing without a driver.
driver_cuda_version() {
    { nvidia-smi 2>/dev/null || true; } | sed -n 's/.*CUDA.* Version: *\([0-9]*\.[0-9]*\).*/\1/p'
}

# toolkit_suits NVCC: it is 12 or later, of no newer a major version than the driver's, and knows every GPU here.
toolkit_suits() {
    local major driver architecture
    major=$("$1" --version 2>/dev/null | sed -n 's/.*release \([0-9]*\)\..*/\1/p')
    driver=$(driver_cuda_version)
    ((${major:-0} >= 12)) && { [[ -z $driver ]] || ((major <= ${driver%.*})); } || return 1
    for architecture in $(gpu_architectures); do
        [[ $'\n'$("$1" --list-gpu-code)$'\n' == *$'\n'"sm_$architecture"$'\n'* ]] || return 1
    done
}

# Prints the first nvcc that suits: the one installed here before, then the machine's own.
find_toolkit() {
    local nvcc
    for nvcc in "$tools/cuda/bin/nvcc" "${CUDA_HOME:-/nowhere}/bin/nvcc" "$(command -v nvcc)" /usr/local/cuda/bin/nvcc; do
        [[ -x $nvcc ]] && toolkit_suits "$nvcc" && echo "$nvcc" && return
    done
    return 1
}

# Prints a conda spec for the toolkit. CUDA 13 dropped the GPUs before compute capability 7.5.
wanted_toolkit() {
    local newest=13.0 driver oldest_gpu
    driver=$(driver_cuda_version)
    read -r oldest_gpu _ <<<"$(gpu_architectures)"
    if ((${oldest_gpu:-90} < 75)); then newest=12.9; fi
    # Any driver for 12 runs a later 12 that is built for its GPU, and conda-forge's packages are whole from 12.4.
    if [[ $driver == 12.[0-3] ]]; then driver=12.4; fi
    newest=$(printf '%s\n' "$newest" ${driver:+"$driver"} | sort -V | head -n 1)
    ((${newest%.*} >= 12)) || return 1
    echo "cuda-version>=${newest%.*},<=$newest"
}

install_toolkit() {
    local version
    if ! version=$(wanted_toolkit); then
        say "the NVIDIA driver runs only CUDA $(driver_cuda_version), and ptrain needs 12 (driver 525 or later)"
        return 1
    fi
    # A toolkit from before the driver or the GPU changed makes way.
    if [[ -x $tools/cuda/bin/nvcc ]] && ! toolkit_suits "$tools/cuda/bin/nvcc"; then rm -rf "$tools/cuda"; fi
    # cuda-nvcc would bring a host compiler and a C library of its own; the -impl package uses ptrain's.
    conda_install "$tools/cuda" "$version" cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-nvtx-dev \
        libcublas-dev nccl cudnn && return
    say "installing a CUDA toolkit needs conda, mamba or micromamba; or install NVIDIA's own, 12 or later"
    return 1
}
