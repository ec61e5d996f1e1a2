// CUTLASS's warp-specialised GEMMs: TMA loads and stores, mbarrier pipelines, wgmma and setmaxnreg.
#include "gemms.h"

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
using Out = cutlass::bfloat16_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;

template <typename Element, typename LayoutA, typename LayoutB, typename Tile, typename Schedule,
          typename EpilogueSchedule>
struct specialised {
    using Chip = cutlass::arch::Sm90;
    using Cores = cutlass::arch::OpClassTensorOp;
    using Cluster = Shape<_1, _1, _1>;
    static constexpr int alignment = 16 / sizeof(Element);
    using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
        Chip, Cores, Tile, Cluster, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Rows, 8, Out,
        Rows, 8, EpilogueSchedule>::CollectiveOp;
    using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
        Chip, Cores, Element, LayoutA, alignment, Element, LayoutB, alignment, float, Tile, Cluster,
        cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
        Schedule>::CollectiveOp;
    using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
        cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int, int>, Mainloop, Epilogue>>;

    static typename Gemm::Arguments arguments(const witness_gemm *g) {
        typename Gemm::Arguments a = {cutlass::gemm::GemmUniversalMode::kGemm, {g->m, g->n, g->k, 1}};
        a.mainloop.ptr_A = static_cast<const Element *>(g->a);
        a.mainloop.ptr_B = static_cast<const Element *>(g->b);
        a.epilogue.ptr_D = static_cast<Out *>(g->out);
        if constexpr (is_same_v<LayoutA, Columns>) {
            get<1>(a.mainloop.dA) = g->m;
            get<1>(a.mainloop.dB) = g->n;
        } else {
            get<0>(a.mainloop.dA) = g->k;
            get<0>(a.mainloop.dB) = g->k;
        }
        get<0>(a.epilogue.dD) = g->n;
        return a;
    }
};

// Two warpgroups that take turns on tiles of their own. Both operands are MN-major, so wgmma transposes them.
int witness_hopper_bf16(const witness_gemm *gemm) {
    using Witness = specialised<cutlass::bfloat16_t, Columns, Rows, Shape<_128, _128, _64>,
                                cutlass::gemm::KernelTmaWarpSpecializedPingpong, cutlass::epilogue::TmaWarpSpecialized>;
    return int(Witness::Gemm()(Witness::arguments(gemm)));
}

// Two warpgroups that share a tile. The scales arrive by cp.async, on the same barriers as the TMA loads.
int witness_hopper_e4m3(const witness_gemm *gemm) {
    using Scales = cutlass::detail::Sm90BlockwiseScaleConfig<1, 128, 128>;
    using Witness = specialised<cutlass::float_e4m3_t, tuple<Rows, decltype(Scales::deduce_layoutSFA())>,
                                tuple<Columns, decltype(Scales::deduce_layoutSFB())>, Shape<_128, _128, _128>,
                                cutlass::gemm::KernelTmaWarpSpecializedCooperativeFP8Blockwise,
                                cutlass::epilogue::TmaWarpSpecializedCooperative>;
    auto arguments = Witness::arguments(gemm);
    arguments.mainloop.ptr_SFA = gemm->a_scales;
    arguments.mainloop.ptr_SFB = gemm->b_scales;
    arguments.mainloop.layout_SFA = Scales::tile_atom_to_shape_SFA(arguments.problem_shape);
    arguments.mainloop.layout_SFB = Scales::tile_atom_to_shape_SFB(arguments.problem_shape);
    return int(Witness::Gemm()(arguments));
}
