suites += {'balance': {
    'tests': files('losses.c', 'refusals.c', 'slots.c'),
    'references': files('../reference/balance.c'),
    'instances': files('../instances/balance.cu'),
    'chips': ['80'],
}}
