# One chip's code is enough here, and builds several times faster than all.
example_chip = get_option('chips').length() == 1 ? get_option('chips')[0] : '90'
example_programs = []
foreach name : ['decode_loop', 'own_gemm']
    example_programs += executable(name, '../../examples' / name + '.cu', cuda_args: gencode_for[example_chip],
                                   dependencies: [moe_dep, cuda_runtime], build_by_default: false)
endforeach

suites += {'examples': {
    'tests': files('bad_cases.c', 'programs.c'),
    'references': files('shell.c'),
    'instances': [],
    'programs': example_programs,
    'linked': {'demo': files('../../examples/layer.cu', 'run_layer.c'), 'train': files('../../examples/train.c')},
    'uses': ['layer', 'experts', 'backward', 'balance', 'weights'],
    'chips': [example_chip],
}}
