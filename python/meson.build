# The moe_torch package. It needs no PyTorch to build: see operators/stable_abi.h.

gencode = []
emulated = true
foreach card : cards
    if card.startswith('compute_')
        gencode += '-gencode=arch=@0@,code=@0@'.format(card)
    else
        emulated = false
        gencode += '-gencode=arch=compute_@0@,code=sm_@0@'.format(card == '90' ? '90a' : card)
    endif
endforeach
message('Building for', cards)

formats = []
foreach format : get_option('formats')
    formats += '-DWITH_' + format
endforeach
units = {}
foreach type : get_option('types')
    units += {type: ['kernels/experts.cu', ['-DWITH_' + type, formats]]}
endforeach
units += {'common': ['kernels/common.cu', []]}

ccache = find_program('ccache', required: false)
kernels = []
foreach name, unit : units
    # The emulator reads plain PTX.
    kernels += custom_target(
        input: unit[0], output: name + '.o', depfile: name + '.d',
        command: [ccache.found() ? ccache : [], nvcc, '-std=c++17', '-O2', '-DNDEBUG', gencode, unit[1],
                  emulated ? '--no-compress' : [], '-Xcompiler=-fPIC,-fvisibility=hidden', '-I@SOURCE_ROOT@',
                  '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    )
endforeach

cuda_headers = cuda_runtime.partial_dependency(compile_args: true)
system = [math_library, dependency('dl'), dependency('threads'), meson.get_compiler('c').find_library('rt')]
operators = static_library(
    'operators',
    'operators/balance.cpp', 'operators/call.cpp', 'operators/layer.cpp', 'operators/library.cpp',
    'operators/projections.cpp', 'operators/routing.cpp', 'operators/rows.cpp', 'operators/tensor.cpp',
    'operators/weights.cpp',
    dependencies: [moe_dep, cuda_headers], gnu_symbol_visibility: 'hidden', pic: true,
    override_options: ['optimization=2'],
)

# Each library has a runtime of its own, apart from PyTorch's. A build of PTX alone also gets one with the emulator.
linked = {'link_whole': operators, 'link_args': ['-Wl,-Bsymbolic', '-Wl,--no-undefined']}
installed = {'install': true, 'install_dir': python.get_install_dir() / 'moe_torch', 'install_tag': 'python-runtime'}
shared_module('moe_cuda', kernels, dependencies: [cuda_runtime, system], kwargs: linked + installed)
if emulated
    emulator_objects = emulator.extract_all_objects(recursive: true)
    shared_module('moe_emulated', kernels, objects: emulator_objects, dependencies: system, kwargs: linked + installed)

    # For host_time.py.
    shared_module(
        'moe_stubbed', kernels, 'stubs.c', objects: emulator_objects, dependencies: [system, cuda_headers],
        link_whole: operators, build_by_default: false,
        link_args: ['-Wl,-Bsymbolic,--wrap=cudaLaunchKernelExC,--wrap=cudaHostRegister,--wrap=cudaHostUnregister'],
    )
endif

install_subdir('moe_torch', install_dir: python.get_install_dir(), install_tag: 'python-runtime',
               exclude_directories: ['__pycache__', 'transformers/__pycache__', 'vllm/__pycache__'])
