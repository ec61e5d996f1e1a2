suites += {'layer': {
    'tests': files(
        'blocks.c', 'edge_cases.c', 'graphs.c', 'paths.c', 'range.c', 'ranks.c', 'refusals.c', 'routed.c', 'router.c',
        'runtime_calls.c',
    ),
    'references': files('../reference/layer.c', 'fixture.c'),
    'instances': files('../instances/layer.cu'),
    'uses': ['experts', 'gating', 'weights'],
    'chips': ['80', '89', '90a'],
    'seconds': 15,
}}
