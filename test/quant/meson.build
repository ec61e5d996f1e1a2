suites += {'quant': {
    'tests': files('activation.c', 'arithmetic.c', 'blocks.c', 'case.c', 'launches.c', 'layouts.c', 'masked.c',
                   'peers.c', 'refusals.c', 'shapes.c'),
    'references': files('../reference/quant.c', '../reference/scales.c'),
    'instances': files('../instances/quant.cu'),
    'fast_math': files('../instances/quant.cu'),
    'chips': ['80', '90'],
    'seconds': 10,
}}
