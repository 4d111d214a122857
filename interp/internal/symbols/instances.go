package symbols

import (
	"cmp"
	"crypto/hkdf"
	"crypto/pbkdf2"
	"database/sql"
	"hash"
	"hash/maphash"
	"reflect"
	"runtime"
	"slices"
	"sort"
	"unsafe"
	"weak"
)

// Instances is the path of a package for the interpreted generics of the standard library. It
// has compiled instances of the real ones, for what must be fast or cannot be written in Go.
const Instances = "gotpu/compiled"

var instances = listing{Instances, "compiled", []entry{
	{"Sort", 'f', sortOrdered},
	{"SortFunc", 'f', sortFunc},
	{"Goexit", 'f', runtime.Goexit},
	{"Scan", 'f', scan},
	{"ValidAfterFailedScan", 'f', validAfterFailedScan},
	{"Hash", 'f', maphash.Comparable[any]},
	{"WriteHash", 'f', maphash.WriteComparable[any]},
	{"HKDFExtract", 'f', hkdf.Extract[hash.Hash]},
	{"HKDFExpand", 'f', hkdf.Expand[hash.Hash]},
	{"HKDFKey", 'f', hkdf.Key[hash.Hash]},
	{"PBKDF2Key", 'f', pbkdf2.Key[hash.Hash]},
	{"Weak", 't', (*weak.Pointer[byte])(nil)},
	{"MakeWeak", 'f', func(p unsafe.Pointer) weak.Pointer[byte] { return weak.Make((*byte)(p)) }},
	{"Strong", 'f', func(w weak.Pointer[byte]) unsafe.Pointer { return unsafe.Pointer(w.Value()) }},
	{"AddCleanup", 'f', func(p unsafe.Pointer, f func()) runtime.Cleanup {
		return runtime.AddCleanup((*byte)(p), func(f func()) { go f() }, f)
	}},
}}

//go:linkname scan database/sql.convertAssign
func scan(pointer, value any) error

// validAfterFailedScan reports what a failed Scan leaves in a sql.Null, which differs between releases.
func validAfterFailedScan() bool {
	var n sql.Null[int]
	_ = n.Scan("not a number")
	return n.Valid
}

func sortAs[E cmp.Ordered](v reflect.Value) {
	slices.Sort(unsafe.Slice((*E)(v.UnsafePointer()), v.Len()))
}

var sorters = map[reflect.Kind]func(reflect.Value){
	reflect.Int: sortAs[int], reflect.Int8: sortAs[int8], reflect.Int16: sortAs[int16], reflect.Int32: sortAs[int32], reflect.Int64: sortAs[int64],
	reflect.Uint: sortAs[uint], reflect.Uint8: sortAs[uint8], reflect.Uint16: sortAs[uint16], reflect.Uint32: sortAs[uint32], reflect.Uint64: sortAs[uint64],
	reflect.Uintptr: sortAs[uintptr], reflect.Float32: sortAs[float32], reflect.Float64: sortAs[float64], reflect.String: sortAs[string],
}

func sortOrdered(slice any) {
	v := reflect.ValueOf(slice)
	sorters[v.Type().Elem().Kind()](v)
}

// sortFunc leaves equal elements as package slices does, which has package sort's algorithms.
func sortFunc(slice, compare any, stable bool) {
	v, f := reflect.ValueOf(slice), reflect.ValueOf(compare)
	less := func(i, j int) bool { return f.Call([]reflect.Value{v.Index(i), v.Index(j)})[0].Int() < 0 }
	if stable {
		sort.SliceStable(slice, less)
	} else {
		sort.Slice(slice, less)
	}
}
