suites += {'layer': {
    'tests': files('edge_cases.c', 'graphs.c', 'paths.c', 'refusals.c', 'routed.c', 'router.c'),
    'references': files('../reference/layer.c', 'fixture.c'),
    'instances': files('../instances/layer.cu'),
    'uses': ['gating'],
    'chips': ['80', '89', '90a'],
    'seconds': 15,
}}
