examples = {}
foreach name : ['decode_loop', 'first_layer', 'own_gemm']
    examples += {name: executable(name, name + '.cu', cuda_args: every_gencode, dependencies: [moe_dep, cuda_runtime],
                                  build_by_default: false)}
endforeach

examples += {'train': executable('train', 'train.c', 'train_kernels.cu', cuda_args: every_gencode,
                                 dependencies: [moe_dep, cuda_runtime, math_library], build_by_default: false)}

# The demo is a program for each weight format, so that a case compiles only its own.
executable('case_weight_type', 'support/case_weight_type.c', dependencies: [moe_dep, cuda_runtime],
           build_by_default: false)
layer_main = static_library('layer_main', 'layer.cu', cuda_args: every_gencode, dependencies: [moe_dep, cuda_runtime],
                            build_by_default: false)
foreach name, weight : {'bf16': '__nv_bfloat16', 'fp8': '__nv_fp8_e4m3', 'mxfp4': 'moe_mxfp4', 'nvfp4': 'moe_nvfp4',
                        'int4': 'moe_int4', 'int8': 'moe_int8'}
    executable('layer_' + name, 'layer_instance.cu', cuda_args: [every_gencode, '-DWEIGHT=' + weight],
               link_with: layer_main, dependencies: [moe_dep, cuda_runtime], build_by_default: false)
endforeach
