suites += {'backward': {
    'tests': files('fixture.c', 'layer.c', 'layer_fixture.c', 'refusals.c', 'router.c', 'tokens.c', 'weights.c'),
    'references': files('../reference/backward.c'),
    'instances': files('../instances/backward.cu'),
    'uses': ['layer', 'experts', 'gating', 'balance'],
    'chips': ['80', '90a'],
    'seconds': 10,
}}
