suites += {'gating': {
    'tests': files(
        'case_data.c', 'case_run.c',
        'backward.c',
        'edge_cases.c',
        'launches.c',
        'modes.c',
        'peers.c',
        'properties.c',
        'ranks.c',
        'refusals.c',
        'softmax.c',
    ),
    'references': files('../reference/gating.c'),
    'instances': files('../instances/gating.cu', '../instances/gating_neighbours.cu'),
    'fast_math': files('../instances/gating_fast_math.cu'),
    'chips': ['80', '90'],
    'seconds': 10,
}}
