# shellcheck shell=bash disable=SC2154
# moe/ must not disturb the build that it joins, nor be disturbed by it.

check_only=(nvcc -c "-I$source" -arch=compute_90 -fdevice-syntax-only "${strict[@]}")

# Each header is included alone, after names that a program might well have, and instantiated in f16. The objects are
# built without optimisation, which leaves every weak symbol in, and linked together.
case_each_stage_header_alone() {
    local header
    for header in "${stage_headers[@]}"; do
        # shellcheck disable=SC2046
        printf '%s\n' '#include <type_traits>' 'using namespace std;' \
            'namespace warp_size {} namespace gating {} namespace routing {} namespace check_call {}' \
            "#include <moe/$header.cuh>" "$(definitions_of $(operations_of "$header"))" |
            sed 's/__nv_bfloat16/__half/g' >"$header.cu"
        "${check_only[@]}" -std=c++20 -Xcompiler -fPIC "$header.cu"
    done
    c++ -shared ./*.o -o libguest.so
    # The toolkit's launch code brings dim3's constructor and std::forward, and CUB's headers some constants.
    nm --dynamic --defined-only --demangle libguest.so | cut -d' ' -f3- |
        grep -vE 'dim3::dim3\(|std::forward<|^(cuda::|thrust::)[^(]*$' | sort >exported
    sed -n 's/^MOE_DEFINE(\(\w*\),.*/\1/p' "$launchers" | sort | diff - exported
}

case_headers_with_nothing_instantiated() {
    printf '#include <moe/%s.cuh>\n' "${stage_headers[@]}" >unused.cu
    nvcc -cubin "-I$source" -arch=sm_80 "${strict[@]}" -Xptxas -v unused.cu 2>&1 | tee report
    [[ $(<report) != *'entry function'* ]]
}

case_each_c_header_alone() {
    local header
    for header in "$source"/moe/api.h "$source"/moe/api/*.h; do
        cc "${c99[@]}" -fsyntax-only -include "$header" -xc /dev/null
        c++ -std=c++11 "${warnings[@]}" -pedantic -fsyntax-only -include "$header" -xc++ /dev/null
    done
}

case_every_macro_has_the_prefix() {
    grep -rhoP '^\s*#\s*define\s+\K\w+' "$source/moe" >macros
    grep -q MOE_DEFINE macros
    grep ^MOE_ macros | diff - macros
}

# Both files hold some of the same kernels. The emulator cannot run relocatable code.
case_relocatable_device_code() {
    local compile=(nvcc -rdc=true "-I$source" "${strict[@]}" "-gencode=arch=compute_90a,code=sm_90a")
    [[ ! $gpu ]] || compile[-1]=$gencode
    "${compile[@]}" -c "$here/engine.cu" -DLAYER=engine_layer
    { echo '#include <moe/experts.cuh>' && definitions_of up down; } >experts.cu
    "${compile[@]}" -c experts.cu
    "${compile[@]}" -dlink engine.o experts.o -o linked.o
    link_c99_program 'X(engine_layer, false)' engine.o experts.o linked.o
    [[ ! $gpu ]] || run ./program
}

# No PDL: -G puts literals in global memory, and the emulator reports their reads before the wait.
case_debug_build() {
    nvcc -c -G "-I$source" "$gencode" "${emulable[@]}" "$here/engine.cu" -DLAYER=engine_layer
    link_c99_program 'X(engine_layer, false)' engine.o
    run ./program 0
}

# refused_with MESSAGE COMMAND...: the command fails, and that is its only error.
refused_with() {
    local message=$1
    shift
    if "$@" &>report; then false; fi
    cat report
    [[ $(grep -c 'error:' report) == 1 ]]
    grep -q "error:.*$message" report
}

case_unfit_compilers_get_one_error() {
    local example=("-I$source" -c "$source/examples/first_layer.cu")
    refused_with 'needs sm_80 or newer' nvcc "${example[@]}"
    refused_with 'needs C++17' nvcc -arch=sm_80 -std=c++14 "${example[@]}"
    refused_with 'need a CUDA compiler' c++ -xc++ -Wfatal-errors "${example[@]}"
}

case_code_in_the_docs() {
    local page language nth blocks=0
    for page in "$source"/*.md "$source"/docs/*.md; do
        for language in c cuda; do
            for nth in $(seq "$(grep -c "^ *\`\`\`$language\$" "$page")"); do
                code_block "$page" $language "$nth" >block
                if [[ $language == c ]]; then
                    cc "${c99[@]}" -fsyntax-only -xc block
                else
                    "${check_only[@]}" -x cu block
                fi
                blocks=$((blocks + 1))
            done
        done
    done
    ((blocks > 0))
}
