# shellcheck shell=bash disable=SC2154
# The parts of scripts/gpu-check, which provides `step`, `within`, `trouble`, `note` and `in_background`. What a part
# appends to $work/$part becomes its JSON file.

bench=$root/scripts/bench
measured=("$bench" --json ${rehearse:+--rehearse})
targets=(--cases "$root/bench/targets.txt" --pdl)

# A rehearsal keeps to the formats that scripts/budgets builds too, as each of the others takes a while to compile.
formats=all
[[ ! $rehearse ]] || formats=bf16,fp8,mxfp4 targets+=(--dtype "$formats")

# The most informative come first. Large cases take half a second each, so there are few of them.
bench_runs=(
    "--op layer --dtype $formats --tokens 1,8,64 --routing balanced --pdl"
    "--op gating,plan,permute,quant,gather,dispatch --tokens 1,16,512,16384 --routing balanced --pdl"
    "--op layer --model qwen3-30b,gpt-oss-120b --dtype $formats --tokens 4096 --routing skewed --pdl"
)
mapfile -t sweep_runs < <(reports sweep | grep .)

# measure_all RUNS...: each is a line of options.
measure_all() {
    local words
    while (($#)); do
        read -ra words <<<"$1"
        step $# "${measured[@]}" --no-peers "${words[@]}" >>"$work/$part"
        shift
    done
}

is_wanted() { [[ " ${parts[*]} " == *" $1 "* ]]; }

# Most of the work is compiling, which idle cores do while the first parts have the GPU.
start_builds() {
    local run words
    if is_wanted tests || is_wanted conformance; then in_background tests "$root/scripts/test" --build; fi
    is_wanted sweep || return 0
    for run in "${sweep_runs[@]}"; do
        read -ra words <<<"$run"
        in_background sweep "$bench" --build "${words[@]}"
    done
}

part_bench() {
    # One build of all that follows, so that it uses every core.
    { cat "$root/bench/targets.txt" && printf '%s\n' "${bench_runs[@]}"; } >"$work/cases"
    step 1 "$bench" --build --cases "$work/cases" --dtype "$formats"
    step 2 "${measured[@]}" --no-peers "${targets[@]}" >>"$work/$part"
    measure_all "${bench_runs[@]}"
}

part_tests() {
    local chosen=--suites
    [[ ! $rehearse ]] || chosen=core
    step 1 flock "$work/tests" "$root/scripts/test" "$chosen" >>"$log"
}

part_conformance() {
    local suites=(conformance)
    [[ $chip != 90a ]] || suites+=(async)
    step 1 flock "$work/tests" "$root/scripts/test" "${suites[@]}" >>"$log"
}

part_stress() {
    local layers=16
    [[ ! $rehearse ]] || layers=3
    step 1 "$bench" --json --stress $layers --dtype "$formats" >>"$work/$part"
}

# Each peer has a process and a limit of its own: twice its share of the time that is left, as some will be absent.
# It meets the small cases first, so one that is cut short has still given most of its rows.
part_peers() {
    find_torch || { note "PyTorch is absent, and with it every peer" && return; }
    local peer left=${#peers[@]} status
    for peer in "${peers[@]}"; do
        status=0
        within $((2 * (part_deadline - SECONDS) / (left-- + 1))) "${measured[@]}" --peers "$peer" "${targets[@]}" \
            >>"$work/$part" || status=$?
        case $status in
        0) ;;
        3) note "absent: $peer" ;;
        124) note "cut short: $peer" ;;
        *) trouble $status "$peer" ;;
        esac
    done
}

part_sanitizer() {
    local tools=(memcheck racecheck initcheck) i wrapper
    for i in "${!tools[@]}"; do
        wrapper="compute-sanitizer --tool ${tools[i]} --error-exitcode 1"
        # The emulator makes the same checks itself.
        [[ ! $rehearse ]] || wrapper="env TOOL=${tools[i]}"
        step $((${#tools[@]} - i)) env MOE_WRAPPER="$wrapper" "$bench" --once ${rehearse:+--op quant --tokens 1} >>"$log"
    done
}

# A rehearsal checks the options of every run, and spares the minutes that building all but the first would take.
part_sweep() {
    local run words
    if [[ ! $rehearse ]]; then
        step 1 flock "$work/sweep" true
        measure_all "${sweep_runs[@]}"
        return
    fi
    for run in "${sweep_runs[@]}"; do
        read -ra words <<<"$run"
        step 1 "$bench" --list "${words[@]}" >/dev/null
    done
    measure_all "${sweep_runs[@]:0:1}"
}
