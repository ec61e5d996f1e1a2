references = []
foreach name : ['activation', 'gating', 'number', 'plan', 'quant', 'scales']
    references += '../test/reference' / name + '.c'
endforeach

bench_library = shared_library(
    'bench',
    'bench.c', 'buffers.c', 'cases.c', 'counting.c', 'errors.c', 'inputs.c', 'instance.c', 'options.c', 'report.c',
    'stress.c', 'timing.c',
    'operations/backward.c',
    'operations/compare.c', 'operations/experts.c', 'operations/fused.c', 'operations/routing.c', 'operations/rows.c',
    'operations/weights.c', 'operations/yardsticks.c',
    references, '../test/support/random.c',
    c_args: ['-D_GNU_SOURCE', '-fno-semantic-interposition'],
    include_directories: '../test',
    # Short names such as `call` must not bind to another library's in a Python process.
    link_args: '-Wl,-Bsymbolic',
    dependencies: [moe_dep, cuda_runtime, math_library, dependency('dl')],
    build_by_default: false,
)
executable('bench', 'main.c', include_directories: '../test', link_with: bench_library, dependencies: cuda_runtime,
           build_by_default: false)

# The kernels are modules named OPERATION-DTYPE[-TUNING], so that scripts/bench builds only those that a run needs.
types = {
    'bf16': ['__nv_bfloat16', '__nv_bfloat16'], 'f16': ['__half', '__half'], 'f32': ['float', 'float'],
    'fp8': ['__nv_bfloat16', '__nv_fp8_e4m3'], 'mxfp4': ['__nv_bfloat16', 'moe_mxfp4'],
    'nvfp4': ['__nv_bfloat16', 'moe_nvfp4'], 'int4': ['__nv_bfloat16', 'moe_int4'], 'int8': ['__nv_bfloat16', 'moe_int8'],
}
row_types = ['bf16', 'f16', 'f32', 'fp8']
weight_types = ['bf16', 'f16', 'fp8', 'mxfp4', 'nvfp4', 'int4', 'int8']
instances = get_option('tuned')
foreach op, dtypes : {
    'gating': ['bf16', 'f16', 'f32'], 'plan': ['bf16'], 'permute': row_types, 'quant': row_types, 'gather': row_types,
    'dispatch': row_types, 'experts': weight_types, 'layer': weight_types, 'backward': ['bf16', 'f16'],
    'reference': ['bf16'], 'yardsticks': ['bf16'],
}
    foreach dtype : dtypes
        instances += op + '-' + dtype
    endforeach
endforeach

foreach name : instances
    words = name.split('-')
    type = types[words[1]]
    defines = ['-DDTYPE_' + words[1], '-DWIDE=' + type[0], '-DELEMENT=' + type[1]]
    if words.length() > 2
        defines += '-D' + words[2]
    endif
    shared_module(name, 'instances' / words[0] + '.cu', name_prefix: '', cuda_args: [every_gencode, defines],
                  link_args: words[0] == 'yardsticks' ? '-lcublas' : [], dependencies: [moe_dep, cuda_runtime],
                  build_by_default: false)
endforeach
