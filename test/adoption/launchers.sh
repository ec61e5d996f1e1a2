# shellcheck shell=bash disable=SC2154,SC2034
# Cuts .ci/launchers.cu, which instantiates every launcher, into one header's share.
launchers=$root/.ci/launchers.cu
stage_headers=(router gating plan permute_rows permute quant weights experts gather dispatch layer balance backward training)

# operations_of HEADER: the launchers that moe/HEADER.cuh defines, the main one first.
operations_of() { sed -n 's/^static moe_status moe_\(\w*\)(.*/\1/p' "$root/moe/$1.cuh"; }

# definitions_of OPERATION...: their MOE_DEFINE lines, with the types spelt out.
definitions_of() {
    local IFS='|'
    grep -E "^MOE_DEFINE\(\w+, ($*)," "$launchers" | sed 's/\bbf16\b/__nv_bfloat16/g; s/\bfp8\b/__nv_fp8_e4m3/g'
}
