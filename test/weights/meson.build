suites += {'weights': {
    'tests': files('case.c', 'convert.c', 'dequant.c', 'quant.c', 'refusals.c', 'shard.c'),
    'instances': files('../instances/weights.cu'),
    'chips': ['80', '90'],
}}
