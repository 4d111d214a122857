module @gotpu {
  func.func public @main(%arg0: tensor<9x2xf32>, %arg1: tensor<i64>) -> (tensor<3x2xf32>) {
    %0 = "stablehlo.constant"() {value = dense<0> : tensor<i64>} : () -> tensor<i64>
    %1 = "stablehlo.dynamic_slice"(%arg0, %arg1, %0) {slice_sizes = array<i64: 5, 2>} : (tensor<9x2xf32>, tensor<i64>, tensor<i64>) -> tensor<5x2xf32>
    %2 = "stablehlo.slice"(%1) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 5, 2>, strides = array<i64: 2, 1>} : (tensor<5x2xf32>) -> tensor<3x2xf32>
    return %2 : tensor<3x2xf32>
  }
}
