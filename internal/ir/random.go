package ir

import "math/bits"

// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011) is the generator behind RandomBits. It
// needs only 32-bit additions, rotations and exclusive ors, which a TPU has. It is also JAX's generator.
const (
	// ThreefryGroups counts the groups of four rounds. A part of the key is added after each.
	ThreefryGroups = 5
	// ThreefryParity makes the key's third word, by an exclusive or with the other two.
	ThreefryParity = 0x1bd11bda
)

// ThreefryRotations returns the left rotations of the rounds in a group, counting groups from 0.
func ThreefryRotations(group int) [4]int {
	if group%2 == 0 {
		return [4]int{13, 15, 26, 6}
	}
	return [4]int{17, 29, 16, 24}
}

// Threefry is RandomBits for one element. It encrypts the words 0 and counter, and returns the
// exclusive or of the two results, as jax.random.bits does.
func Threefry(key0, key1, counter uint32) uint32 {
	keys := [3]uint32{key0, key1, key0 ^ key1 ^ ThreefryParity}
	x, y := key0, counter+key1
	for group := range ThreefryGroups {
		for _, by := range ThreefryRotations(group) {
			x += y
			y = bits.RotateLeft32(y, by) ^ x
		}
		x += keys[(group+1)%3]
		y += keys[(group+2)%3] + uint32(group+1)
	}
	return x ^ y
}

// SplitMixGamma is the odd number by which SplitMix spaces its counters.
const SplitMixGamma = 0x9e3779b97f4a7c15

// SplitMix is SplitMix64's output at a counter (Steele, Lea and Flood, 2014). It runs only on the
// host, where it makes keys for random numbers and combines hashes.
func SplitMix(key, counter uint64) uint64 {
	z := key + counter*SplitMixGamma
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
