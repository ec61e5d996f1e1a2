suites += {'decode': {
    'tests': files('formats.c', 'shapes.c'),
    'references': files('one_launch.c'),
    'instances': [],
    'uses': ['layer', 'experts', 'gating'],
    'chips': ['80', '89'],
    'seconds': 8,
}}
