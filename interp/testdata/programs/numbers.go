// Integer, float and complex arithmetic: overflow, shifts, conversions, untyped constants and iota.
package main

import (
	"fmt"
	"math"
	"math/cmplx"
)

type size uint64

const (
	_       = iota
	kb size = 1 << (10 * iota)
	mb
	gb
)

const (
	a0, b0 = iota, 'a' + iota
	a1, b1
	_, _
	a3, b3
	half = iota / 8.0
	next
)

const huge = 1 << 200

type integer interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~int | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uint | ~uintptr
}

func operators[T integer](a, b T) {
	fmt.Printf("%T: ", a)
	fmt.Println(a+b, a-b, b-a, a*b, a/b, a%b, a&b, a|b, a^b, a&^b, -a, ^a, a<<3, a>>3, a < b)
	fmt.Println("  unstored:", (a+a)/2, a*a>>1, a<<1>>1, a+a > a, float64(a*3))
	fmt.Println("  converted:", int8(a), uint8(a), int16(a), uint32(a), int64(a), uint64(a), float32(a))
	c := a
	c += a
	c *= 7
	c <<= 2
	c ^= b
	c--
	c /= b
	c &^= 4
	fmt.Println("  assigned:", c)
}

func shifts() {
	one, minus, top := 1, int32(-8), uint8(0x81)
	for _, n := range []uint64{0, 7, 8, 31, 32, 63, 64, 1 << 40} {
		var narrow uint8 = 1 << n
		fmt.Println("shift", n, one<<n, minus>>n, minus<<n, top>>n, top<<n, narrow, int32(1<<n), 1<<n == top-1)
	}
	s := int8(3)
	var wide int64 = 1.0 << s
	fmt.Println("signed count:", wide, one<<s, make([]bool, 1.0<<(s-2)), 1<<s+1, one<<s<<s)
}

func floats() {
	zero, tenth := 0.0, 0.1
	nan, inf, neg := zero/zero, 1/zero, -zero
	fmt.Println("special:", nan, inf, -inf, neg, 1/neg, neg == zero, neg+0, 0-zero, inf-inf, inf*0)
	fmt.Println("nan:", nan == nan, nan != nan, nan < 1, nan >= 1, !(nan < 1), !(nan >= 1))
	if !(nan > 0) && !(nan <= 0) {
		fmt.Println("nan: unordered in a condition")
	}
	fmt.Println("exact constants:", 0.1+0.2, tenth+0.2, math.Signbit(-0.0))
	var sum float32
	for range 1000 {
		sum += 0.1
	}
	big := float32(1 << 24)
	fmt.Println("float32:", sum, big+1 == big, big+1+1-big, float64(float32(tenth)), big*big*big*big*big*big)
	big++
	tiny := math.SmallestNonzeroFloat64
	fmt.Println("limits:", big, tiny/2, tiny*3, float32(tiny))
	for _, f := range []float64{2.9, -2.9, -0.5, 127.99} {
		fmt.Println("truncate:", f, int(f), int8(f), int64(float32(f)))
	}
	u, odd, large := uint64(math.MaxUint64), int64(1<<53+1), 1.5e19
	once := int64(1<<60 + 1<<36 + 1)
	fmt.Println("rounding:", float64(u), int64(float64(odd)), uint64(large), float32(once), float32(float64(once)))
	fmt.Println("min max:", min(nan, 1), max(1, nan), min(zero, neg), max(neg, zero), min(inf, 2, -3), max(1, 2.5, 'a'))
}

func complexes() {
	a, b, zero := complex(1, 2), 3-4i, 0i
	fmt.Println("complex:", a+b, a-b, a*b, a/b, -a, a == b, a/zero, zero/zero, cmplx.Abs(b))
	c := complex(float32(0.1), 2)
	c *= 2
	c++
	fmt.Printf("complex64: %T %v %T %v %.3f\n", c, c, real(c), imag(c), complex128(c))
	const square = 1i * 1i
	var whole int = square
	fmt.Printf("constant: %v %v %T %T\n", square, whole, real(3), imag('a'))
}

func main() {
	operators[int8](math.MinInt8, -1)
	operators[int16](32000, -7)
	operators[int32](math.MaxInt32, 2)
	operators[int64](math.MinInt64, -1)
	operators(-17, 5)
	operators[uint8](200, 100)
	operators[uint16](65535, 2)
	operators[uint32](1<<31+5, 3)
	operators[uint64](math.MaxUint64, 10)
	operators[uintptr](9, 10)
	operators(gb, kb)
	shifts()
	floats()
	complexes()
	small, signed, word := uint8(255), int8(-7), uint32(0xdeadbeef)
	fmt.Println("plain:", small+1, small*small, -small, signed/2, signed%4, signed>>1, signed*100, word*word, word<<8|word>>24)
	small++
	fmt.Println("wrapped:", small, small-1, uint16(signed), uint16(uint8(signed)), int32(word))
	fmt.Println("iota:", kb, mb, gb, a0, b0, a1, b1, a3, b3, half, next)
	fmt.Println("untyped:", huge>>198, huge/(huge/8), float64(huge), 7/2, 7/2.0, -7%3, ^5, ^uint8(5), 1e400/1e399)
	fmt.Printf("defaults: %T %T %T %T %T %T %T\n", 1, 'a'+1, 'a'*1.0, 1+0i, 1.0<<3, 1 < 2, 2*kb)
	fmt.Println("literals:", 0b1011, 0o17, 017, 0xF_F, 1_000, 0x1p-2, 0x1.8p1, 17i, '\377', '\u00e9')
	fmt.Println("precedence:", 1+2<<3, 6&3+1, 1|2^3&4, -2*-3, 5-3-1, 64/4/2)
}
