# shellcheck shell=bash disable=SC2034
# Sourced by every script. It installs what is missing into .tools/ (or $MOE_TOOLS), with no need for root, chooses
# between a GPU and the emulator, and builds. It prints only to stderr and never changes the current directory.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${MOE_TOOLS:-$root/.tools}
# What `scripts/gpu-check --pack` gathered for a machine with no network.
carried=$root/.carried
PATH=$tools/venv/bin:$PATH:$tools/debian/usr/bin:$carried/python/bin
[[ ! -d $carried ]] || export PYTHONPATH=$carried/python${PYTHONPATH:+:$PYTHONPATH}

say() { echo "moe: $*" >&2; }
die() {
    say "$@"
    exit 2
}
has() { command -v "$1" >/dev/null; }

# The comment at the top of the calling script is its help.
help_if_asked() {
    [[ ${1:-} == -h || ${1:-} == --help ]] || return 0
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
    exit
}

reports() { python3 "$root/bench/reports/reports.py" "$@"; }

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || die "failed: $*"$'\n'"$output"
}

pip_install() {
    local stamp
    stamp=$tools/venv/installed-$(cksum <<<"$*" | cut -d' ' -f1)
    [[ -e $stamp ]] && return
    say "installing $* into $tools"
    [[ -x $tools/venv/bin/pip ]] || quietly python3 -m venv "$tools/venv"
    quietly "$tools/venv/bin/pip" install --no-compile "$@"
    touch "$stamp"
    hash -r
}

# Unpacks Debian or Ubuntu packages, and whatever they need that the machine lacks, under $tools/debian.
apt_unpack() {
    has apt-get || die "please install $*, or your distribution's equivalent"
    say "installing $* into $tools"
    local apt=(apt-get -o "Dir::State::Lists=$tools/apt/lists" -o "Dir::Cache=$tools/apt" -o Debug::NoLocking=1) package
    mkdir -p "$tools"/apt/{lists,archives}/partial
    quietly "${apt[@]}" update
    quietly "${apt[@]}" install --yes --download-only --reinstall --no-install-recommends "$@"
    for package in "$tools"/apt/archives/*.deb; do dpkg -x "$package" "$tools/debian"; done
    rm -r "$tools/apt"
}

# pip_cuda PARTS: parts of the CUDA Toolkit from PyPI, linked into the layout that nvcc and Meson expect.
pip_cuda() {
    pip_install "cuda-toolkit[$1]==13.0.2"
    ln -sfn "$(cd "$tools" && echo venv/lib/python3*/site-packages/nvidia/cu13)" "$tools/cuda"
    mkdir -p "$tools/cuda/targets"
    ln -sfn .. "$tools/cuda/targets/$(uname -m)-linux"
    ln -sfn lib "$tools/cuda/lib64"
    local library
    for library in "$tools"/cuda/lib/*.so.13; do ln -sf "${library##*/}" "${library%.13}"; done
}

# at_least MINIMUM COMMAND: whether the command runs, and the first version number that it prints is new enough.
at_least() {
    local version
    version=$("$2" --version 2>/dev/null | grep -oE -m1 '[0-9]+\.[0-9]+' | head -n 1) || true
    printf '%s\n' "$1" "$version" | sort -VC
}

need_cuda() {
    at_least 12.4 nvcc || PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH
    if ! at_least 12.4 nvcc; then
        pip_cuda nvcc,crt,nvvm,cudart,cccl
        PATH=$tools/cuda/bin:$PATH
    fi
    # The nvcc on PATH may be a wrapper, so it is asked where its toolkit is.
    cuda=$(realpath "$(nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^#\$ TOP=//p')")
    # conda's nvcc names its target's folder, where Meson wants the one above.
    export CUDA_PATH=${cuda%/targets/*} CUDA_HOME=${cuda%/targets/*}
}

need_criterion() {
    local libraries
    libraries=$tools/debian/usr/lib/$(uname -m)-linux-gnu:$carried/lib
    export C_INCLUDE_PATH=$tools/debian/usr/include:$carried/include${C_INCLUDE_PATH:+:$C_INCLUDE_PATH}
    export LIBRARY_PATH=$libraries${LIBRARY_PATH:+:$LIBRARY_PATH}
    export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    cc -E -include criterion/criterion.h - </dev/null &>/dev/null || apt_unpack libcriterion-dev libcriterion3
}

# Sets `python` to an interpreter that has PyTorch, if there is one.
find_torch() {
    for python in "${MOE_PYTHON:-}" $(type -aP python3) "$tools/torch/bin/python"; do
        "$python" -c 'import importlib.util as i; exit(not i.find_spec("torch"))' 2>/dev/null && return
    done
    return 1
}

# need_torch [PACKAGES]: sets `python` to an interpreter of the project's own, with PyTorch and those packages.
need_torch() {
    local prefix=$tools/torch${gpu:+-cuda}
    python=$prefix/bin/python
    if [[ ! -x $python ]]; then
        say "installing PyTorch into $tools"
        # PyPI's PyTorch brings gigabytes of CUDA libraries with it, which only a GPU needs.
        if [[ ! ${gpu:-} ]] && has micromamba; then
            quietly micromamba create -y -p "$prefix" -c conda-forge python=3.12 pip pytorch-cpu=2.10.0
        else
            quietly python3 -m venv "$prefix"
        fi
    fi
    quietly "$python" -m pip install --no-compile 'torch>=2.10' "$@"
}

need_build_tools() {
    has c++ || die "please install a C and C++ compiler (Debian and Ubuntu: build-essential)"
    # Before 1.4, Meson does not rebuild when a .cuh changes.
    at_least 1.4 meson || pip_install meson==1.9.2
    at_least 1.10 ninja || pip_install ninja==1.13.0
    need_cuda
}

# choose_device [CHIP]: sets `gpu` to the GPU's architecture, or to nothing where the emulator stands in for it, and
# `chip` to the PTX to build. CHIP is emulated unless MOE_EMULATE names another; with neither, every chip is.
choose_device() {
    local capability='' name='' first=${CUDA_VISIBLE_DEVICES-0} reason="no GPU of sm_80 or newer found"
    gpu='' chip=${MOE_EMULATE:-${1:-}}
    if [[ ${MOE_EMULATE:-} ]]; then
        [[ $chip =~ ^(80|89|90|90a)$ ]] || die "MOE_EMULATE is '$chip'; it must be 80, 89, 90 or 90a"
        reason="MOE_EMULATE is set"
    elif [[ $first ]] && has nvidia-smi; then
        IFS=, read -r capability name < <(nvidia-smi -i "${first%%,*}" --query-gpu=compute_cap,name --format=csv,noheader) || true
    fi
    if [[ $capability =~ ^[0-9]+\.[0-9]$ ]] && ((${capability/./} >= 80)); then
        gpu=${capability/./}
        case $gpu in
        89) chip=89 ;;
        8?) chip=80 ;;
        90) chip=90a ;;
        *) chip=90 ;;
        esac
        say "using the GPU:$name (sm_$gpu)"
    else
        say "using the emulator${chip:+ as sm_$chip} ($reason)"
    fi
}

# configure FOLDER [OPTIONS]: sets `build`, and sets the folder up on first use.
configure() {
    build=$root/$1
    shift
    need_build_tools
    # A plain `meson setup` may have made the folder, and left out whatever the machine lacked.
    [[ -e $build/develop ]] || quietly meson setup --reconfigure --clearcache -Ddevelop=enabled "$build" "$root" "$@"
    touch "$build/develop"
}

# The folder for programs that run on the chosen device alone. One chip's PTX builds several times faster than all.
# `variant` names another such folder.
configure_for_device() {
    configure "build-$chip${gpu:+-sm$gpu}${variant:+-$variant}" -Dtests=false -Dchips="$chip" -Dgpu="$gpu"
}

compile() {
    local output
    if [[ -t 2 ]]; then
        ninja -C "$build" "$@" >&2
    else
        output=$(ninja -C "$build" "$@" 2>&1) || die "the build failed"$'\n'"$output"
    fi
}

# build_programs [TARGETS]: builds them, and sets `on_device` to the words that run a program on the chosen device.
build_programs() {
    configure_for_device
    if [[ $gpu ]]; then
        on_device=(env "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cuda/lib64:$cuda/lib")
        (($# == 0)) || compile "$@"
    else
        # LD_PRELOAD cannot hold a path with a space, so the library goes by name.
        on_device=(env "LD_LIBRARY_PATH=$build/test/emulator${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
            "LD_PRELOAD=libcudart.so${LD_PRELOAD:+ $LD_PRELOAD}" "MOE_EMULATE=$chip")
        compile emulator "$@"
    fi
}
