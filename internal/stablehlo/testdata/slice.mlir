module @gotpu {
  func.func public @main(%arg0: tensor<9x2xf32>, %arg1: tensor<i64>) -> (tensor<3x2xf32>) {
    %0 = "stablehlo.constant"() {value = dense<-2147483648> : tensor<i64>} : () -> tensor<i64>
    %1 = "stablehlo.constant"() {value = dense<2147483647> : tensor<i64>} : () -> tensor<i64>
    %2 = "stablehlo.clamp"(%0, %arg1, %1) : (tensor<i64>, tensor<i64>, tensor<i64>) -> tensor<i64>
    %3 = "stablehlo.convert"(%2) : (tensor<i64>) -> tensor<i32>
    %4 = "stablehlo.constant"() {value = dense<0> : tensor<i32>} : () -> tensor<i32>
    %5 = "stablehlo.dynamic_slice"(%arg0, %3, %4) {slice_sizes = array<i64: 5, 2>} : (tensor<9x2xf32>, tensor<i32>, tensor<i32>) -> tensor<5x2xf32>
    %6 = "stablehlo.slice"(%5) {start_indices = array<i64: 0, 0>, limit_indices = array<i64: 5, 2>, strides = array<i64: 2, 1>} : (tensor<5x2xf32>) -> tensor<3x2xf32>
    return %6 : tensor<3x2xf32>
  }
}
