module attributes {stable_mosaic.version = 11 : i64} {
  "stable_mosaic.func.func"() ({
  ^bb0(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: memref<1xf32, #tpu.memory_space<smem>>, %arg4: memref<1x8x128xf32, #tpu.memory_space<vmem>>, %arg5: memref<1x8x1xf32, #tpu.memory_space<vmem>>):
    %0 = "stable_mosaic.arith.constant"() {value = 0 : index} : () -> index
    %1 = "stable_mosaic.vector.load"(%arg5, %0, %0, %0) : (memref<1x8x1xf32, #tpu.memory_space<vmem>>, index, index, index) -> vector<1x8x1xf32>
    %2 = "stable_mosaic.vector.shape_cast"(%1) : (vector<1x8x1xf32>) -> vector<8x1xf32>
    %3 = "stable_mosaic.vector.load"(%arg4, %0, %0, %0) : (memref<1x8x128xf32, #tpu.memory_space<vmem>>, index, index, index) -> vector<1x8x128xf32>
    %4 = "stable_mosaic.vector.shape_cast"(%3) : (vector<1x8x128xf32>) -> vector<8x128xf32>
    %5 = "stable_mosaic.arith.constant"() {value = 128 : i32} : () -> i32
    %6 = "stable_mosaic.arith.muli"(%arg2, %5) {overflowFlags = #arith.overflow<none>} : (i32, i32) -> i32
    %7 = "stable_mosaic.arith.constant"() {value = 200 : i32} : () -> i32
    %8 = "stable_mosaic.arith.subi"(%7, %6) {overflowFlags = #arith.overflow<none>} : (i32, i32) -> i32
    %9 = "stable_mosaic.vector.broadcast"(%8) : (i32) -> vector<8x128xi32>
    %10 = "stable_mosaic.tpu.iota"() {dimensions = array<i32: 1>} : () -> vector<8x128xi32>
    %11 = "stable_mosaic.arith.cmpi"(%10, %9) {predicate = 2 : i64} : (vector<8x128xi32>, vector<8x128xi32>) -> vector<8x128xi1>
    %12 = "stable_mosaic.arith.constant"() {value = dense<0x00000000> : vector<8x128xf32>} : () -> vector<8x128xf32>
    %13 = "stable_mosaic.arith.select"(%11, %4, %12) : (vector<8x128xi1>, vector<8x128xf32>, vector<8x128xf32>) -> vector<8x128xf32>
    %14 = "stable_mosaic.memref.load"(%arg3, %0) : (memref<1xf32, #tpu.memory_space<smem>>, index) -> f32
    %15 = "stable_mosaic.vector.broadcast"(%14) : (f32) -> vector<8x128xf32>
    %16 = "stable_mosaic.arith.mulf"(%13, %15) {fastmath = #arith.fastmath<none>} : (vector<8x128xf32>, vector<8x128xf32>) -> vector<8x128xf32>
    %17 = "stable_mosaic.arith.constant"() {value = dense<0x00000000> : vector<8xf32>} : () -> vector<8xf32>
    %18 = "stable_mosaic.vector.multi_reduction"(%16, %17) {kind = #vector.kind<add>, reduction_dims = array<i64: 1>} : (vector<8x128xf32>, vector<8xf32>) -> vector<8xf32>
    %19 = "stable_mosaic.vector.shape_cast"(%18) : (vector<8xf32>) -> vector<8x1xf32>
    %20 = "stable_mosaic.arith.addf"(%2, %19) {fastmath = #arith.fastmath<none>} : (vector<8x1xf32>, vector<8x1xf32>) -> vector<8x1xf32>
    %21 = "stable_mosaic.vector.shape_cast"(%20) : (vector<8x1xf32>) -> vector<1x8x1xf32>
    "stable_mosaic.tpu.vector_store"(%21, %arg5, %0, %0, %0) {add = false, operandSegmentSizes = array<i32: 1, 1, 3, 0>, strides = array<i32>} : (vector<1x8x1xf32>, memref<1x8x1xf32, #tpu.memory_space<vmem>>, index, index, index) -> ()
    "stable_mosaic.func.return"() : () -> ()
  }) {dimension_semantics = [#tpu.dimension_semantics<parallel>, #tpu.dimension_semantics<parallel>, #tpu.dimension_semantics<arbitrary>], iteration_bounds = array<i64: 3, 2, 2>, scalar_prefetch = 1 : i64, scratch_operands = 0 : i64, tpu.core_type = #tpu.core_type<tc>, window_params = [{transform_indices = @transform_0, window_bounds = array<i64: 1, 8, 128>}, {transform_indices = @transform_1, window_bounds = array<i64: 1, 8, 1>}], function_type = (i32, i32, i32, memref<1xf32, #tpu.memory_space<smem>>, memref<1x8x128xf32, #tpu.memory_space<vmem>>, memref<1x8x1xf32, #tpu.memory_space<vmem>>) -> (), sym_name = "gotpu_row__sums_"} : () -> ()
  "stable_mosaic.func.func"() ({
  ^bb0(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: memref<1xf32, #tpu.memory_space<smem>>):
    "stable_mosaic.func.return"(%arg0, %arg1, %arg2) : (i32, i32, i32) -> ()
  }) {function_type = (i32, i32, i32, memref<1xf32, #tpu.memory_space<smem>>) -> (i32, i32, i32), sym_name = "transform_0"} : () -> ()
  "stable_mosaic.func.func"() ({
  ^bb0(%arg0: i32, %arg1: i32, %arg2: i32, %arg3: memref<1xf32, #tpu.memory_space<smem>>):
    %0 = "stable_mosaic.arith.constant"() {value = 0 : i32} : () -> i32
    "stable_mosaic.func.return"(%arg0, %arg1, %0) : (i32, i32, i32) -> ()
  }) {function_type = (i32, i32, i32, memref<1xf32, #tpu.memory_space<smem>>) -> (i32, i32, i32), sym_name = "transform_1"} : () -> ()
}
