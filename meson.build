project('moe', 'c', version: '0.2.0', license: 'MIT', meson_version: '>=1.4',
        default_options: ['buildtype=debugoptimized', 'b_ndebug=true', 'warning_level=2', 'c_std=gnu11',
                          'cpp_std=c++17', 'cuda_std=c++17'])

moe_dep = declare_dependency(include_directories: '.')
meson.override_dependency('moe', moe_dep)

if get_option('torch')
    subdir('python/toolkit')
    subdir('test/emulator')
    subdir('python')
    subdir_done()
endif

subdir('packaging')

# Nothing below is built by default, so `meson install` compiles nothing. Before 1.7, Meson would build the tests anyway.
develop = get_option('develop').disable_auto_if(meson.is_subproject() or meson.version().version_compare('<1.7'))
cuda_runtime = dependency('', required: false)
if add_languages('cpp', 'cuda', native: false, required: develop)
    cuda_runtime = dependency('cuda', version: '>=12.4', modules: ['cudart'], static: false, required: develop)
endif

if cuda_runtime.found()
    math_library = meson.get_compiler('c').find_library('m')

    # The emulator needs a shared runtime, plain PTX and line numbers.
    add_project_arguments('--no-compress', '-lineinfo', language: 'cuda')
    add_project_link_arguments('-cudart', 'shared', '-Wno-deprecated-gpu-targets', language: 'cuda')

    gpu = get_option('gpu')
    gencode_for = {}
    foreach chip : ['80', '89', '90', '90a']
        gencode = ['-gencode=arch=compute_@0@,code=compute_@0@'.format(chip)]
        if gpu != '' and gpu.to_int() >= chip.strip('a').to_int()
            gencode += '-gencode=arch=compute_@0@,code=sm_@1@'.format(chip, chip == '90a' ? chip : gpu)
        endif
        gencode_for += {chip: gencode}
    endforeach
    # What examples and benchmarks are built with.
    every_gencode = []
    foreach chip : get_option('chips')
        every_gencode += gencode_for[chip]
    endforeach

    subdir('test')
    subdir('examples')
    subdir('bench')
endif
