suites += {'plan': {
    'tests': files('case.c', 'examples.c', 'launches.c', 'outputs.c', 'peers.c', 'properties.c'),
    'references': files('../reference/plan.c'),
    'instances': files('../instances/plan.cu'),
    'chips': ['80', '90'],
    'seconds': 8,
}}
