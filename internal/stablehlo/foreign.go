package stablehlo

// This file reads, in a module from JAX, what its signature does not say.

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	mosaicCall = regexp.MustCompile(`custom_call\s+@tpu_custom_call\b|call_target_name\s*=\s*"tpu_custom_call"`)
	// vjpArgument matches the location that JAX gives an argument of Exported.vjp().
	vjpArgument = regexp.MustCompile(`%arg(\d+): [^%\n]*? loc\("args_and_out_cts_flat_jax\[(\d+)\]"\)`)
)

// CallsMosaic reports whether a module has a kernel that only a TPU can run.
func CallsMosaic(module string) bool { return mosaicCall.MatchString(module) }

// VJPArguments is for the module of a gradient that JAX has exported, which leaves out the arguments that it does not
// read. For each that main has, it gives the place among the function's arguments and then its cotangents. It
// returns nil if the module does not say.
func VJPArguments(module string) (places []int) {
	start := mainFunction.FindStringIndex(module)
	if start == nil {
		return nil
	}
	header, _, _ := strings.Cut(module[start[1]:], "\n")
	for i, match := range vjpArgument.FindAllStringSubmatch(header, -1) {
		place, err := strconv.Atoi(match[2])
		if err != nil || match[1] != strconv.Itoa(i) {
			return nil
		}
		places = append(places, place)
	}
	return places
}
