experts_case = files('case_compare.c', 'case_operands.c', 'case_run.c')

suites += {'experts': {
    'tests': experts_case + files(
        'codes.c',
        'hopper.c',
        'hostile.c',
        'refusals.c',
        'split_k.c',
        'tiles.c',
        'values.c',
    ),
    'references': files('../reference/experts.c'),
    'instances': files('../instances/experts.cu'),
    'chips': ['80', '89', '90a'],
    'seconds': 15,
}}

suites += {'experts_builds': {
    'tests': experts_case + files('builds.c'),
    'instances': files('../instances/experts_builds.cu'),
    'fast_math': files('../instances/experts_builds.cu'),
    'uses': ['experts'],
    'chips': ['80'],
}}

suites += {'experts_sm90': {
    'tests': experts_case + files('hopper_builds.c'),
    'instances': files('../instances/experts_sm90.cu'),
    'uses': ['experts'],
    'chips': ['90'],
}}
