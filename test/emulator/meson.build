# Programs built with --default-stream per-thread call these under other names.
aliases = []
foreach name : ['cudaMemcpy', 'cudaMemcpy2D', 'cudaMemset', 'cudaMemset2D', 'cudaMemcpyToSymbol', 'cudaMemcpyFromSymbol']
    aliases += '-Wl,--defsym=@0@_ptds=@0@'.format(name)
endforeach
foreach name : [
    '__cudaLaunchKernel', 'cudaLaunchKernel', 'cudaLaunchKernelExC', 'cudaLaunchCooperativeKernel', 'cudaLaunchHostFunc',
    'cudaMemcpyAsync', 'cudaMemcpy2DAsync', 'cudaMemsetAsync', 'cudaMemset2DAsync', 'cudaMallocAsync', 'cudaFreeAsync',
    'cudaStreamSynchronize', 'cudaStreamQuery', 'cudaStreamWaitEvent', 'cudaStreamBeginCapture', 'cudaStreamEndCapture',
    'cudaStreamIsCapturing', 'cudaEventRecord', 'cudaGraphLaunch',
    'cudaGetDriverEntryPoint', 'cudaGetDriverEntryPointByVersion',
]
    aliases += '-Wl,--defsym=@0@_ptsz=@0@'.format(name)
endforeach

emulator = shared_library(
    'cudart',
    'base.c',
    'hopper/bulk_copy.c', 'hopper/hazards.c', 'hopper/mbarrier.c', 'hopper/proxy.c', 'hopper/tensor_map.c',
    'hopper/units.c', 'hopper/wgmma.c',
    'machine/access.c', 'machine/allocation.c', 'machine/banks.c', 'machine/block.c', 'machine/counts.c',
    'machine/global.c', 'machine/grid.c', 'machine/order.c', 'machine/races.c', 'machine/registers.c',
    'machine/report.c', 'machine/shared.c', 'machine/trips.c', 'machine/warp.c',
    'ops/async_copy.c', 'ops/atomic.c', 'ops/barrier.c', 'ops/bit.c', 'ops/call.c', 'ops/collective.c', 'ops/compare.c',
    'ops/control.c', 'ops/convert.c', 'ops/float.c', 'ops/integer.c', 'ops/library.c', 'ops/matrix.c', 'ops/memory.c',
    'ops/move.c', 'ops/number.c', 'ops/speculation.c', 'ops/wmma.c',
    'ptx/decode.c', 'ptx/lexer.c', 'ptx/module.c', 'ptx/operand.c', 'ptx/parser.c',
    'runtime/device.c', 'runtime/error.c', 'runtime/graph.c', 'runtime/launch.c', 'runtime/memory.c',
    'runtime/registry.c', 'runtime/stream.c', 'runtime/transfer.c',
    # Handlers share one signature, and their loops over lanes are written to be vectorised.
    c_args: ['-D_GNU_SOURCE', '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-g1', '-march=native',
             '-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math', '-fno-semantic-interposition',
             meson.get_compiler('c').get_supported_arguments('-fvect-cost-model=dynamic', '-funswitch-loops', '-ftree-vectorize')],
    override_options: ['optimization=2'],
    gnu_symbol_visibility: 'hidden',
    build_by_default: false,
    # The toolkit's runtime gives its symbols its soname as their version.
    soversion: cuda_runtime.version().split('.')[0],
    link_args: ['-Wl,--default-symver', aliases],
    dependencies: [cuda_runtime.partial_dependency(compile_args: true, includes: true), math_library,
                   dependency('dl'), dependency('threads')],
)
alias_target('emulator', emulator)
