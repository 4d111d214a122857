module @gotpu {
  func.func public @main(%arg0: tensor<2x3xf32>, %arg1: tensor<3x4xf32>) -> (tensor<2x4xf32>) {
    %0 = "stablehlo.reduce_precision"(%arg0) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %1 = "stablehlo.subtract"(%arg0, %0) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
    %2 = "stablehlo.reduce_precision"(%1) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %3 = "stablehlo.reduce_precision"(%arg1) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<3x4xf32>) -> tensor<3x4xf32>
    %4 = "stablehlo.dot_general"(%2, %3) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [], rhs_batching_dimensions = [], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>} : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    %5 = "stablehlo.reduce_precision"(%arg0) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %6 = "stablehlo.reduce_precision"(%arg1) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<3x4xf32>) -> tensor<3x4xf32>
    %7 = "stablehlo.subtract"(%arg1, %6) : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<3x4xf32>
    %8 = "stablehlo.reduce_precision"(%7) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<3x4xf32>) -> tensor<3x4xf32>
    %9 = "stablehlo.dot_general"(%5, %8) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [], rhs_batching_dimensions = [], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>} : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    %10 = "stablehlo.add"(%4, %9) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
    %11 = "stablehlo.reduce_precision"(%arg0) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    %12 = "stablehlo.reduce_precision"(%arg1) {exponent_bits = 8 : i32, mantissa_bits = 7 : i32} : (tensor<3x4xf32>) -> tensor<3x4xf32>
    %13 = "stablehlo.dot_general"(%11, %12) {dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [], rhs_batching_dimensions = [], lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>} : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
    %14 = "stablehlo.is_finite"(%10) : (tensor<2x4xf32>) -> tensor<2x4xi1>
    %15 = "stablehlo.constant"() {value = dense<0x00000000> : tensor<2x4xf32>} : () -> tensor<2x4xf32>
    %16 = "stablehlo.select"(%14, %10, %15) : (tensor<2x4xi1>, tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
    %17 = "stablehlo.add"(%16, %13) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
    return %17 : tensor<2x4xf32>
  }
}
