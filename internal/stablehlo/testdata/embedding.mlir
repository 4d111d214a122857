module @gotpu {
  func.func public @main(%arg0: tensor<100x8xf32>, %arg1: tensor<2x5xi64>) -> (tensor<2x5x8xf32>) {
    %0 = "stablehlo.constant"() {value = dense<-2147483648> : tensor<i64>} : () -> tensor<i64>
    %1 = "stablehlo.constant"() {value = dense<2147483647> : tensor<i64>} : () -> tensor<i64>
    %2 = "stablehlo.clamp"(%0, %arg1, %1) : (tensor<i64>, tensor<2x5xi64>, tensor<i64>) -> tensor<2x5xi64>
    %3 = "stablehlo.convert"(%2) : (tensor<2x5xi64>) -> tensor<2x5xi32>
    %4 = "stablehlo.broadcast_in_dim"(%arg0) {broadcast_dimensions = array<i64: 1, 2>} : (tensor<100x8xf32>) -> tensor<1x100x8xf32>
    %5 = "stablehlo.broadcast_in_dim"(%3) {broadcast_dimensions = array<i64: 0, 1>} : (tensor<2x5xi32>) -> tensor<2x5x1xi32>
    %6 = "stablehlo.reshape"(%4) : (tensor<1x100x8xf32>) -> tensor<100x8xf32>
    %7 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
    %8 = "stablehlo.constant"() {value = dense<99> : tensor<i32>} : () -> tensor<i32>
    %9 = "stablehlo.clamp"(%7, %5, %8) : (tensor<i32>, tensor<2x5x1xi32>, tensor<i32>) -> tensor<2x5x1xi32>
    %10 = "stablehlo.gather"(%6, %9) {dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0], operand_batching_dims = [], start_indices_batching_dims = [], start_index_map = [0], index_vector_dim = 2>, slice_sizes = array<i64: 1, 8>} : (tensor<100x8xf32>, tensor<2x5x1xi32>) -> tensor<2x5x8xf32>
    return %10 : tensor<2x5x8xf32>
  }
}
