# Meson's own CUDA support does not know the layout of PyPI's toolkit, so nvcc is called directly.
add_languages('cpp', native: false)
python = import('python').find_installation(pure: false)
found = run_command(python, files('find.py'), check: true).stdout().splitlines()
nvcc = found[0]
cards = get_option('cards').length() > 0 ? get_option('cards') : found[4].split()

math_library = meson.get_compiler('c').find_library('m')
cuda_runtime = declare_dependency(version: found[1], compile_args: ['-isystem', found[2]], link_args: found[3])
